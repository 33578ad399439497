"""A program on a terminal of its own, at which a test types."""

import fcntl
import os
import re
import select
import signal
import subprocess
import termios
from contextlib import contextmanager, suppress

from support.waiting import until


def _begin_session():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # The tests themselves may run under `nohup`, or in the background.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, command, **options):
        self._ours, self._theirs = os.openpty()
        self.resize(31, 97)
        self._modes, self._seen, self._passed = termios.tcgetattr(self._theirs), b"", 0
        self.process = subprocess.Popen(
            command,
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            start_new_session=True,
            preexec_fn=_begin_session,
            **options,
        )

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def screen(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0] and (data := os.read(self._ours, 1 << 16)):
                self._seen += data
        return self._seen.decode(errors="replace")

    def expect(self, pattern):
        """Waits for a text that comes after the last one that was expected."""
        shown = until(lambda: self.screen()[self._passed :], lambda text: re.search(pattern, text), 60)
        self._passed += (found := re.search(pattern, shown)).end()
        return found

    def ask(self, line, pattern):
        self.type(f"{line}\n")
        return self.expect(pattern)

    def status(self):
        """Waits for the program's end, after which the terminal must be as it was."""
        until(lambda: (self.screen(), self.process.poll()), lambda seen: seen[1] is not None, 60)
        assert termios.tcgetattr(self._theirs) == self._modes and "Traceback" not in self.screen()
        return self.process.returncode

    def hang_up(self):
        if self._ours is not None:
            os.close(self._ours)
            os.close(self._theirs)
            self._ours = None


@contextmanager
def on_terminal(command, **options):
    terminal = Terminal(command, **options)
    try:
        yield terminal
    finally:
        terminal.hang_up()
        with suppress(subprocess.TimeoutExpired):
            terminal.process.wait(20)
        terminal.process.kill()


def behaves_as_a_terminal(terminal):
    """Tries the window's size, Ctrl-C and job control at a prompt of bash."""
    terminal.ask("stty size", "31 97")
    terminal.resize(40, 120)
    terminal.ask('until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; echo re$?sized', "re0sized")
    terminal.ask("sh -c 'echo be$?gun; exec sleep 1000'", "be0gun")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.ask("kill -9 %1; sh -c 'echo be$?gun; exec sleep 1000'", "be0gun")
    terminal.type("\x03")
    terminal.expect(r"\^C")
    terminal.ask("echo status $?", "status 130")
