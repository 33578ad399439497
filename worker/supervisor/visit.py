"""One caller's time inside an attempt. Its thread keeps the door, and then passes the streams on.

The thread decides nothing about processes. That is left to the supervisor's own, in `visits.py`.
"""

import hmac
import json
import os
import pwd
import select
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from mulligan.activities.node.files.attempt_dir import Launch
from mulligan.activities.node.files.door import (
    GREETING,
    INPUT_WINDOW,
    PIECE,
    CallerRequest,
    Farewell,
    Frame,
    framed,
    peer_uid,
    take_frame,
)
from mulligan.engine.job.people import user_of
from mulligan.worker.supervisor.launcher import CannotExecuteError
from mulligan.worker.supervisor.visit_streams import VisitStreams

THREAD_NAME = "visit"
_TICK_MILLISECONDS = 50
_OPENING_SECONDS = 30.0
_MOST_OPENING_BYTES = 16 << 20
_MOST_UNSENT = 4 * PIECE
# More than pipes and a terminal can hold. What comes after that is from a process that was left running.
_MOST_LATE_BYTES = 4 << 20
_PASSED_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


def _account_of(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _ending(farewell: Farewell) -> bytes:
    return framed(Frame.END, json.dumps(farewell).encode())


class Visit:
    def __init__(
        self, launch: Launch, prepare: Callable[["Visit", CallerRequest], None], *, patience: float
    ) -> None:
        """Open a door for so many seconds. The thread calls `prepare` once the caller has streams."""
        self._launch, self._prepare, self._give_up = launch, prepare, time.monotonic() + patience
        self.name, self.password = f"mulligan-{os.urandom(16).hex()}", os.urandom(16).hex()
        self.streams: VisitStreams | None = None
        # The leader of the command's session, once it runs.
        self.pid: int | None = None
        self.has_caller_left = False
        self._farewell: Farewell | None = None
        self._awaits_streams = False
        self._notes, self._signals = deque[str](), set[int]()
        self._received, self._unsent, self._input = bytearray(), bytearray(), bytearray()
        self._has_input_ended, self._late_bytes = False, 0
        door = socket.socket(socket.AF_UNIX)
        door.bind(f"\0{self.name}")
        door.listen()
        self.thread = threading.Thread(target=self._serve, args=[door], name=THREAD_NAME, daemon=True)
        self.thread.start()

    @property
    def is_over(self) -> bool:
        return self._farewell is not None

    def note(self, text: str) -> None:
        self._notes.append(text)

    def end(self, exit_code: int | None, message: str | None = None, *, awaits_streams: bool = False) -> None:
        """Have the caller told, after the output: what there is now, or all until its writers close it."""
        self._awaits_streams = awaits_streams
        self._farewell = self._farewell or Farewell(exit_code=exit_code, message=message)

    def close(self) -> None:
        """Close what the thread has left open, if it has ended."""
        if self.streams:
            self.streams.close_theirs()
            if not self.thread.is_alive():
                self.streams.close_input()

    def _serve(self, door: socket.socket) -> None:
        with door:
            if not (admitted := self._admit(door)):
                return
        caller, opening = admitted
        with caller:
            try:
                self.streams = VisitStreams(opening, self._launch.get("user"))
                self._prepare(self, opening)
                self._relay(caller, self.streams)
            except CannotExecuteError as error:
                self._turn_away(caller, str(error))
            except (OSError, ValueError) as error:
                self._turn_away(caller, f"The node failed: {error}.")
            finally:
                self.has_caller_left = not self._farewell or bool(self._unsent)
                if self.streams:
                    # A command would take the end of a pipe for the end of its input, and go on.
                    self.streams.close(but_input=not (self._farewell or self.streams.has_terminal))

    def _admit(self, door: socket.socket) -> tuple[socket.socket, CallerRequest] | None:
        door.settimeout(_TICK_MILLISECONDS / 1000)
        while not self._farewell and time.monotonic() < self._give_up:
            try:
                caller = door.accept()[0]
            except OSError:
                continue
            with suppress(OSError, ValueError, LookupError, TypeError):
                caller.settimeout(_OPENING_SECONDS)
                caller.sendall(GREETING)
                if objection := self._objection_to(peer_uid(caller)):
                    self._turn_away(caller, objection)
                elif hmac.compare_digest((opening := self._opening_of(caller))["password"], self.password):
                    return caller, opening
            caller.close()
        return None

    def _objection_to(self, uid: int) -> str | None:
        """The key has been checked. Where people share one, only their accounts tell them apart."""
        owner = self._launch.get("owner")
        if not owner or uid in (0, os.geteuid()) or user_of(account := _account_of(uid)) == user_of(owner):
            return None
        return f"The job belongs to {owner}, and on its node you are {account}. Only its owner can enter it."

    def _opening_of(self, caller: socket.socket) -> CallerRequest:
        self._received.clear()
        while not (frame := take_frame(self._received)):
            if not (data := caller.recv(PIECE)) or len(self._received) > _MOST_OPENING_BYTES:
                raise ConnectionError
            self._received += data
        opening: CallerRequest = json.loads(frame[1])
        return opening

    def _turn_away(self, caller: socket.socket, why: str) -> None:
        with suppress(OSError):
            caller.sendall(self._unsent + _ending(Farewell(exit_code=None, message=why)))

    def _relay(self, caller: socket.socket, streams: VisitStreams) -> None:
        caller.setblocking(False)
        self._unsent += framed(Frame.READY)
        has_said_farewell = False
        while self._unsent or not has_said_farewell:
            # This is read before the streams, so all that the command wrote is in them by then.
            farewell, awaits_streams = self._farewell, self._awaits_streams
            while self._notes:
                self._unsent += framed(Frame.NOTE, self._notes.popleft().encode())
            has_room = len(self._unsent) < _MOST_UNSENT and not has_said_farewell
            poll = select.poll()
            poll.register(caller, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            for end in streams.outputs if has_room else ():
                poll.register(end, select.POLLIN)
            if self._input and streams.input is not None:
                poll.register(streams.input, select.POLLOUT)
            ready = dict(poll.poll(_TICK_MILLISECONDS))
            if caller.fileno() in ready and not self._exchange(caller, streams):
                return
            self._pass_signals_on()
            self._give_input(streams)
            size = sum(self._take_output(streams, end) for end in ready if end in streams.outputs)
            if farewell and has_room:
                self._late_bytes += 0 if awaits_streams else size
                is_drained = not awaits_streams and (not size or self._late_bytes > _MOST_LATE_BYTES)
                if has_said_farewell := is_drained or not streams.outputs:
                    self._unsent += _ending(farewell)

    def _exchange(self, caller: socket.socket, streams: VisitStreams) -> bool:
        """Send and receive what can be. Return False if the caller has gone."""
        try:
            with suppress(BlockingIOError):
                del self._unsent[: caller.send(self._unsent) if self._unsent else 0]
            with suppress(BlockingIOError):
                if not (data := caller.recv(PIECE)):
                    return False
                self._received += data
        except ConnectionError:
            return False
        while frame := take_frame(self._received):
            self._hear(*frame, streams)
        return len(self._input) <= INPUT_WINDOW + PIECE

    def _hear(self, kind: Frame, data: bytes, streams: VisitStreams) -> None:
        if kind is Frame.INPUT:
            self._input += data
            self._has_input_ended |= not data
        elif kind is Frame.RESIZE:
            streams.resize(json.loads(data))
        elif kind is Frame.SIGNAL and int(data) in _PASSED_SIGNALS:
            self._signals.add(int(data))

    def _pass_signals_on(self) -> None:
        if self._signals and self._farewell:
            self._awaits_streams = False
        while self._signals and self.pid and not self._farewell:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, self._signals.pop())

    def _give_input(self, streams: VisitStreams) -> None:
        if streams.input is None:
            return
        try:
            if self._input:
                del self._input[: (size := os.write(streams.input, self._input[:PIECE]))]
                self._unsent += framed(Frame.TAKEN, str(size).encode())
        except BlockingIOError:
            return
        except OSError:
            # Nothing reads it any more. What is never taken keeps the caller from sending more.
            streams.close_input()
        if self._has_input_ended and not (self._input or streams.has_terminal):
            streams.close_input()

    def _take_output(self, streams: VisitStreams, end: int) -> int:
        try:
            data = os.read(end, PIECE)
        except BlockingIOError:
            return 0
        except OSError:
            # A terminal gives an error in place of an end.
            data = b""
        if data:
            self._unsent += framed(streams.outputs[end], data)
        else:
            streams.close_output(end)
        return len(data)


def wait_for_callers() -> None:
    """Wait until each caller has all its output, or has gone."""
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME:
            thread.join()
