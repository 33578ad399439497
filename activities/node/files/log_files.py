"""An attempt's log on disk: both streams in one plain file, and beside it the offsets where they switch."""

import re
from array import array
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path

DEFAULT_LOG_LIMIT = 64 << 20
_MOST_TAIL = 256 << 10
_NOTE_BYTES = 100


class LogWriter:
    """The writer of a log. Past the limit it keeps the start and the end, where a job says why it died."""

    def __init__(self, folder: Path, limit: int, kept: int = 0) -> None:
        """Open the log after the first `kept` bytes of an earlier writer, which count as stdout."""
        folder.mkdir(parents=True, exist_ok=True)
        self._log = (folder / "log").open("ab", buffering=0)
        self.size = self._log.truncate(min(kept, self._log.tell()))
        self._switches = (folder / "log.switches").open("wb", buffering=0)
        self._tail_limit = min(_MOST_TAIL, limit // 2)
        self._head_limit = limit - self._tail_limit
        self._overflow = 0
        self._tail = bytearray()
        # A flag for each byte of the tail: 1 if it came from standard error.
        self._tail_streams = bytearray()
        self._on_stderr = False
        # What the disk would not take: in all, and since the log last said so.
        self.lost_bytes = self._unmentioned = 0

    def write(self, data: bytes, *, is_stderr: bool) -> None:
        room = 0 if self._overflow else max(self._head_limit - self.size, 0)
        if head := data[:room]:
            self._append(head, is_stderr)
        if rest := data[room:]:
            if self._overflow <= self._tail_limit < self._overflow + len(rest):
                self._append(
                    b"\n[mulligan: the log is at its size limit. Its end follows when the attempt ends.]\n",
                    True,
                )
            self._overflow += len(rest)
            self._tail += rest
            self._tail_streams += bytes([is_stderr]) * len(rest)
            del self._tail[: -self._tail_limit], self._tail_streams[: -self._tail_limit]

    def close(self) -> None:
        if dropped := self._overflow - len(self._tail):
            self._append(f"[mulligan: {dropped} bytes left out.]\n".encode(), True)
        for run in re.finditer(b"\0+|\1+", self._tail_streams):
            self._append(bytes(self._tail[run.start() : run.end()]), run[0][0] == 1)
        if not self._mention_loss():
            self._mention_loss_in_place()
        self._log.close()
        self._switches.close()

    def _append(self, data: bytes, is_stderr: bool) -> None:
        """Write to the log, and count what is lost. A full disk costs the job its log, not its life."""
        lost = len(data) - (self._write(data, is_stderr) if self._mention_loss() else 0)
        self.lost_bytes += lost
        self._unmentioned += lost

    def _mention_loss(self) -> bool:
        """Note in the log how much was lost. Return False if there is still no room."""
        if self._unmentioned:
            note = _loss_note(self._unmentioned)
            if (written := self._write(note, self._on_stderr)) < len(note):
                with suppress(OSError):
                    self.size = self._log.truncate(self.size - written)
                return False
            self._unmentioned = 0
        return True

    def _mention_loss_in_place(self) -> None:
        """Note the loss over the log's last bytes, whose blocks the file already has."""
        start = max(self.size - _NOTE_BYTES, 0)
        with suppress(OSError), Path(self._log.name).open("r+b", buffering=0) as log:
            log.seek(start)
            log.write(_loss_note(self._unmentioned + self.size - start).rjust(self.size - start))

    def _write(self, data: bytes, is_stderr: bool) -> int:
        with suppress(OSError):
            if is_stderr != self._on_stderr:
                self._switches.write(array("Q", [self.size]).tobytes())
                self._on_stderr = is_stderr
            self.size += (written := self._log.write(data))
            return written
        return 0


def _loss_note(lost: int) -> bytes:
    return f"\n[mulligan: {lost} bytes were lost here. The node's disk was full, or failed.]\n".encode()


def read_log(folder: Path, offset: int, most: int) -> tuple[bytes, list[int]]:
    """Read bytes from the offset, with the positions in them where the stream switches, from stdout."""
    try:
        with (folder / "log").open("rb") as log:
            log.seek(offset)
            data = log.read(most)
        raw = (folder / "log.switches").read_bytes() if data else b""
    except FileNotFoundError:
        return b"", []
    return data, switches_in(raw, offset, len(data))


def switch_offsets(raw: bytes) -> "array[int]":
    return array("Q", raw[: len(raw) // 8 * 8])


def switches_in(raw: bytes, offset: int, size: int) -> list[int]:
    switches = switch_offsets(raw)
    first, last = bisect_right(switches, offset), bisect_right(switches, offset + size)
    return ([0] if first % 2 else []) + [switch - offset for switch in switches[first:last]]
