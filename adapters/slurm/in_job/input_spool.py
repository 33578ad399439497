"""Gives one input to several tasks, each at its own pace. Often only the first of them ever reads."""

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from mulligan.adapters.slurm.in_job.file_patterns import write_all


class InputSpool:
    """Keeps on disk what some task has yet to read."""

    def __init__(self, readers: Sequence[IO[bytes]], folder: Path, on_taken: Callable[[int], None]) -> None:
        """`on_taken` gets the number of pieces so far, when a task has taken them all."""
        self._folder, self._on_taken, self._changed = folder, on_taken, threading.Condition()
        self._file: IO[bytes] | None = None
        self._offsets = dict.fromkeys(readers, 0)
        self._size = self._pieces = 0
        self._has_ended = False
        for reader in readers:
            threading.Thread(target=self._feed, args=[reader], daemon=True).start()

    def add(self, data: bytes) -> None:
        """Add a piece, without waiting for any task. An empty one is the end."""
        with self._changed:
            self._has_ended |= not data
            if data and self._offsets:
                self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                if min(self._offsets.values()) == self._size:
                    self._file.truncate(self._file.seek(0))
                    self._size, self._offsets = 0, dict.fromkeys(self._offsets, 0)
                write_all(self._file.fileno(), data)
                self._size, self._pieces = self._size + len(data), self._pieces + 1
            self._changed.notify_all()

    def _feed(self, reader: IO[bytes]) -> None:
        with reader, suppress(OSError):
            while data := self._next_for(reader):
                write_all(reader.fileno(), data)
                with self._changed:
                    self._offsets[reader] += len(data)
                    taken = self._pieces if self._offsets[reader] == self._size else None
                if taken:
                    self._on_taken(taken)
        with self._changed:
            del self._offsets[reader]

    def _next_for(self, reader: IO[bytes]) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._has_ended or self._offsets[reader] < self._size)
            return os.pread(self._file.fileno(), 1 << 16, self._offsets[reader]) if self._file else b""
