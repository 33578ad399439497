"""Writes an attempt's log on a thread, since its folder may hang while the attempt has to be killed."""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.log_files import LogWriter
from mulligan.activities.node.files.stream_files import StreamWriter

_OPENING_SECONDS = 5.0
_MOST_WAITING_BYTES = 1 << 20
# What a command prints in a shorter life is written as its log is closed.
_BRIEF_SECONDS = 0.01


class BackgroundLog:
    def __init__(self, folder: Path, limit: int, *, has_stream: bool = False, is_local: bool = False) -> None:
        """Open the log. Raise `OSError` if it cannot be opened, or not in time.

        One in the attempt's own folder is opened at once, and a brief or silent command needs no thread.
        """
        self._folder, self._limit, self._has_stream = folder, limit, has_stream
        self._changed = threading.Condition()
        self._waiting: deque[tuple[bytes, bool]] = deque()
        self._waiting_bytes = 0
        self._is_open = self._is_closing = False
        self._writer: LogWriter | None = None
        self._stream: StreamWriter | None = None
        self._error: OSError | None = None
        self._thread: threading.Thread | None = None
        self._thread_due = time.monotonic() + _BRIEF_SECONDS
        if is_local:
            self._open()
            return
        thread = self._begin()
        with self._changed:
            if not self._changed.wait_for(lambda: self._is_open or self._error, _OPENING_SECONDS):
                self._is_closing = True
                raise TimeoutError(f"{folder} did not answer in {_OPENING_SECONDS:g}s")
        if self._error:
            thread.join()
            raise self._error

    @property
    def lost_bytes(self) -> int:
        """How many bytes never reached the log. This is final only once the log is closed."""
        return self._waiting_bytes + self.refused_bytes

    @property
    def refused_bytes(self) -> int:
        """How many bytes the log's disk would not take, so far."""
        return self._writer.lost_bytes if self._writer else 0

    @property
    def has_outgrown_disk(self) -> bool:
        return bool(self._stream and self._stream.is_too_large)

    def write(self, data: bytes, *, is_stderr: bool) -> None:
        """Queue data without blocking. `wait_for_room` is what keeps a job from outrunning its log."""
        if not data:
            return
        with self._changed:
            self._waiting.append((data, is_stderr))
            self._waiting_bytes += len(data)
            self._changed.notify_all()

    def wait_for_room(self, timeout: float) -> bool:
        """Wait until more may be queued. A monitor calls this all the time, so it also starts the thread."""
        if not self._thread and self._waiting and time.monotonic() >= self._thread_due:
            # With no thread to be had, the data waits for the next try, or for the close.
            with suppress(OSError):
                self._begin()
        with self._changed:
            return self._changed.wait_for(lambda: self._waiting_bytes < _MOST_WAITING_BYTES, timeout)

    def close(self, patience: float) -> None:
        """Finish the log, or give the rest up once nothing has been written for `patience` seconds."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        if not self._thread:
            self._keep_writing()
            return
        before = None
        while self._thread.is_alive() and before != self._waiting_bytes:
            before = self._waiting_bytes
            self._thread.join(patience)

    def _begin(self) -> threading.Thread:
        thread = threading.Thread(target=self._keep_writing, daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise OSError(str(error)) from None
        self._thread = thread
        return thread

    def _open(self) -> LogWriter:
        writer = self._writer = LogWriter(self._folder, self._limit)
        self._stream = StreamWriter(self._folder, self._limit) if self._has_stream else None
        with self._changed:
            self._is_open = True
            self._changed.notify_all()
        return writer

    def _keep_writing(self) -> None:
        try:
            writer = self._writer or self._open()
            stream = self._stream
            while pieces := self._take():
                for data, is_stderr in pieces:
                    if stream:
                        stream.write(data, is_stderr=is_stderr)
                    writer.write(data, is_stderr=is_stderr)
                    with self._changed:
                        self._waiting_bytes -= len(data)
                        self._changed.notify_all()
            if stream:
                stream.close()
                stream.seal()
            writer.close()
        except OSError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _take(self) -> deque[tuple[bytes, bool]]:
        """Wait for pieces to write. Return none once the log is closed and all of it written."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closing)
            pieces, self._waiting = self._waiting, deque()
            return pieces
