"""The caller's side of a door: it lends a command in a job this process's streams, keys and signals."""

import asyncio
import errno
import json
import os
import signal
import stat
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from mulligan.activities.node.files import terminals
from mulligan.activities.node.files.door import (
    GREETING,
    INPUT_WINDOW,
    CallerPlace,
    CallerRequest,
    Farewell,
    Frame,
    framed,
    read_some,
    take_frame,
    write_whole,
)
from mulligan.engine.words import printable

_PASSED_ON = (signal.SIGINT, signal.SIGQUIT)
_LEAVING = (signal.SIGTERM, signal.SIGHUP)
# Python's signal handlers run only while the main thread is awake.
_TICK = 0.02
_HUNG_UP = Farewell(exit_code=128 + signal.SIGHUP, message=None)


def _has_hung_up(stream: int, error: OSError) -> bool:
    """Whether the stream failed as a terminal that has closed, which is no longer one to `isatty`."""
    return error.errno == errno.EIO and stat.S_ISCHR(os.fstat(stream).st_mode)


class Conversation:
    """Each stream has a thread, since any of them may block, and they may be files."""

    def __init__(self, connection: int) -> None:
        # A thread may still be reading when the conversation is over, so this is never closed.
        self._connection, self._has_terminal = os.dup(connection), terminals.has_terminal()
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._ahead, self._taken = 0, threading.Condition()
        self._is_ready, self._may_write, self._is_over = (threading.Event() for _ in range(3))
        self._has_input_ended = threading.Event()
        self._farewell: Farewell | None = None
        self.was_greeted = False

    async def hold(
        self, password: str, command: Sequence[str], caller: CallerPlace | None = None
    ) -> Farewell | None:
        """See a command through. Return None if the connection ended before the command was known to."""
        opening = CallerRequest(
            password=password,
            command=list(command),
            window=terminals.window() if self._has_terminal else None,
            term=os.environ.get("TERM"),
            is_stderr_terminal=os.isatty(2),
            caller=caller,
        )
        self._outbox.put(framed(Frame.OPEN, json.dumps(opening).encode()))
        for work in (self._send, self._receive):
            threading.Thread(target=work, daemon=True).start()
        # Until then `ssh` may ask for a password, and Ctrl-C is ours.
        while not (self._is_ready.is_set() or self._is_over.is_set()):
            await asyncio.sleep(_TICK)
        with ExitStack() as lent:
            lent.callback(self._is_over.set)
            lent.enter_context(terminals.taking_signals((*_PASSED_ON, *_LEAVING, signal.SIGWINCH), self._on))
            if self._has_terminal and not self._is_over.is_set():
                lent.enter_context(terminals.raw_terminal())
                self._on(signal.SIGWINCH)
            self._may_write.set()
            if not self._is_over.is_set():
                threading.Thread(target=self._pass_input, daemon=True).start()
            while not (self._is_over.is_set() or self._has_input_ended.is_set()):
                await asyncio.sleep(_TICK)
            # What feeds us may have died of a signal that we have too. Its handler runs within this tick.
            await asyncio.sleep(_TICK)
            if not self._is_over.is_set():
                self._outbox.put(framed(Frame.INPUT))
            while not self._is_over.is_set():
                await asyncio.sleep(_TICK)
        return self._farewell

    def _on(self, number: int) -> None:
        if number in _PASSED_ON:
            self._outbox.put(framed(Frame.SIGNAL, str(int(number)).encode()))
        elif number in _LEAVING:
            self._end(Farewell(exit_code=128 + number, message=None))
        elif self._has_terminal:
            with suppress(OSError):
                self._outbox.put(framed(Frame.RESIZE, json.dumps(terminals.window()).encode()))

    def _end(self, farewell: Farewell | None) -> None:
        self._farewell = self._farewell or farewell
        self._is_over.set()

    def _send(self) -> None:
        with suppress(OSError):
            while True:
                write_whole(self._connection, self._outbox.get())

    def _pass_input(self) -> None:
        try:
            while terminals.may_read_input() and (data := read_some(0)) and not self._is_over.is_set():
                self._outbox.put(framed(Frame.INPUT, data))
                with self._taken:
                    self._ahead += len(data)
                    self._taken.wait_for(lambda: self._ahead < INPUT_WINDOW)
        except OSError as error:
            if _has_hung_up(0, error):
                self._end(_HUNG_UP)
                return
            # `nohup` leaves an input that cannot be read. After any other error, a part would pass for all.
            if error.errno != errno.EBADF and not self._has_terminal:
                self._end(Farewell(exit_code=None, message=f"Cannot read standard input: {error.strerror}."))
                return
        if self._has_terminal:
            self._end(_HUNG_UP)
        self._has_input_ended.set()

    def _receive(self) -> None:
        received = bytearray()
        try:
            while not self._is_over.is_set() and (data := read_some(self._connection)):
                received += data
                if not self.was_greeted:
                    _, greeting, rest = received.partition(GREETING)
                    self.was_greeted = bool(greeting)
                    received = rest if greeting else received[-len(GREETING) :]
                while self.was_greeted and (frame := take_frame(received)):
                    self._hear(*frame)
        except (OSError, ValueError):
            pass
        finally:
            self._end(None)

    def _hear(self, kind: Frame, data: bytes) -> None:
        if kind is Frame.READY:
            self._is_ready.set()
            self._may_write.wait()
        elif kind is Frame.TAKEN:
            with self._taken:
                self._ahead -= int(data)
                self._taken.notify()
        elif kind is Frame.END:
            self._end(json.loads(data))
        elif kind is Frame.NOTE:
            line = f"mulligan: {printable(data.decode())}"
            self._write(2, (f"\r\n{line}\r\n" if self._has_terminal else f"{line}\n").encode())
        else:
            self._write(1 if kind is Frame.STDOUT else 2, data)

    def _write(self, stream: int, data: bytes) -> None:
        try:
            if not self._is_over.is_set():
                write_whole(stream, data)
        except BrokenPipeError:
            self._end(Farewell(exit_code=128 + signal.SIGPIPE, message=None))
        except OSError as error:
            if _has_hung_up(stream, error):
                self._end(_HUNG_UP)
            else:
                self._end(Farewell(exit_code=None, message=f"Cannot write the output: {error.strerror}."))
