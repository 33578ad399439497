"""The door into a running attempt: how its agent asks the supervisor for one, and what passes through it.

A door is an abstract Unix socket, which has no path to be too long or closed to its caller. Run as a
program, this module joins its standard streams to a door, for a caller who came by `ssh` or `srun`.
"""

import os
import select
import socket
import struct
import sys
import threading
from contextlib import suppress
from enum import IntEnum
from typing import TypedDict

# A supervisor's first bytes. A login script may have printed anything before them.
GREETING = b"\0mulligan door 1\0"
PIECE = 1 << 16
# A caller sends no more input than this ahead of the command, so its signals never wait behind any.
INPUT_WINDOW = 1 << 20
_HEADER, _CREDENTIALS = struct.Struct("!BI"), struct.Struct("iII")


class InsideAsk(TypedDict):
    """The agent's file in an attempt's `asks`. The supervisor answers in the same folder."""

    purpose: str


class CallerPlace(TypedDict):
    cwd: str
    env: dict[str, str]


class CallerRequest(TypedDict):
    password: str
    command: list[str]
    # The rows and columns of the caller's terminal, if the command is to have one.
    window: list[int] | None
    term: str | None
    is_stderr_terminal: bool
    # Set if the command is to have the caller's folder and variables.
    caller: CallerPlace | None


class Farewell(TypedDict):
    # None if the command did not get to its own end.
    exit_code: int | None
    message: str | None


class Frame(IntEnum):
    # From the caller. Empty input is its end.
    OPEN = 0
    INPUT = 1
    RESIZE = 2
    SIGNAL = 3
    # From the supervisor. TAKEN has the number of bytes of input that the command has been given.
    READY = 4
    TAKEN = 5
    STDOUT = 6
    STDERR = 7
    NOTE = 8
    END = 9


def framed(kind: Frame, data: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(data)) + data


def take_frame(buffer: bytearray) -> tuple[Frame, bytes] | None:
    """Remove the first frame from a buffer, if it is whole. Raise `ValueError` if it is no frame."""
    if len(buffer) < _HEADER.size:
        return None
    number, size = _HEADER.unpack_from(buffer)
    kind, end = Frame(number), _HEADER.size + size
    if len(buffer) < end:
        return None
    data = bytes(buffer[_HEADER.size : end])
    del buffer[:end]
    return kind, data


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[1])


def connect(name: str, uid: int) -> socket.socket | None:
    """Connect to a door, if it is on this machine. Anyone may take the name of one that has closed."""
    if sys.platform != "linux":
        return None
    connection = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        connection.connect(f"\0{name}")
        if peer_uid(connection) == uid:
            return connection
    connection.close()
    return None


def read_some(descriptor: int) -> bytes:
    """Wait for data, also where another program has made the descriptor non-blocking."""
    while True:
        with suppress(BlockingIOError):
            return os.read(descriptor, PIECE)
        select.select([descriptor], [], [])


def write_whole(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def _copy(source: int, target: int) -> None:
    with suppress(OSError):
        while data := read_some(source):
            write_whole(target, data)


def _join_streams(name: str, uid: int) -> None:
    if not (connection := connect(name, uid)):
        sys.exit(f"mulligan: the job has no open door on {socket.gethostname()}.")

    def pass_input() -> None:
        _copy(0, connection.fileno())
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=pass_input, daemon=True).start()
    _copy(connection.fileno(), 1)


if __name__ == "__main__":
    _join_streams(sys.argv[1], int(sys.argv[2]))
