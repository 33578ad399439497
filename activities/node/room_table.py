"""The file in which a node's agent and supervisors keep its `NodeRoom`.

A supervisor books more by itself, since a job can fill its limit sooner than an agent could answer, and
the agent may be down. Supervisors outlive upgrades, so a new layout needs a new file name.
"""

import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mulligan.engine.attempt.node_room import Holding, NodeRoom

# The node's memory and the number of rows. A row is an attempt's key, and then the fields of its holding.
_HEADER, _ROW = struct.Struct("=QQ"), struct.Struct("=16sQQQd?QQddd?")
# The lock is held for microseconds. A holder that was stopped must not hold up a supervisor's other duties.
_LOCK_SECONDS = 0.5


def _lock(file: int) -> None:
    give_up = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.0002)
    raise TimeoutError("the table of its memory stays locked")


def _read(content: bytes) -> NodeRoom[bytes]:
    if len(content) < _HEADER.size:
        return NodeRoom(0)
    memory, count = _HEADER.unpack_from(content)
    count = min(count, (len(content) - _HEADER.size) // _ROW.size)
    rows = _ROW.iter_unpack(content[_HEADER.size :][: count * _ROW.size])
    return NodeRoom(memory, {row[0]: Holding._make(row[1:]) for row in rows})


@contextmanager
def editing(table: Path) -> Iterator[NodeRoom[bytes]]:
    """Lock the table and yield its room. Changes are written in place, which even a full disk allows."""
    file = os.open(table, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        _lock(file)
        room = _read(before := os.pread(file, os.fstat(file).st_size, 0))
        yield room
        rows = b"".join(_ROW.pack(key, *holding) for key, holding in room.holdings.items())
        if not before.startswith(after := _HEADER.pack(room.memory, len(room.holdings)) + rows):
            os.pwrite(file, after, 0)
    finally:
        os.close(file)
