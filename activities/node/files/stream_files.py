"""An attempt's stream: a second log, for `run` to deliver, which keeps all of standard output.

It has a log's form, in a folder inside the log's. A seal with its size says that nothing is missing.
"""

import shutil
from array import array
from bisect import bisect_left, bisect_right
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.files.log_files import LogWriter, switch_offsets

STREAM = "stream"
_SEAL = "size.json"
_BYTES_BETWEEN_LOOKS = 16 << 20


class StreamWriter(LogWriter):
    """The writer of a stream. The limit is for standard error alone."""

    def __init__(self, log_folder: Path, limit: int, kept: int = 0) -> None:
        self._folder = log_folder / STREAM
        switches = self._folder / "log.switches"
        earlier = switch_offsets(switches.read_bytes()) if kept and switches.exists() else array("Q")
        super().__init__(self._folder, limit, kept)
        del earlier[bisect_left(earlier, self.size) :]
        self._switches.write(earlier.tobytes())
        self._on_stderr = len(earlier) % 2 == 1
        self.lost_bytes = kept - self.size
        self._looked_at = self.size
        # It has taken half of the room that its disk had. The rest is for other jobs.
        self.is_too_large = False

    def write(self, data: bytes, *, is_stderr: bool) -> None:
        if is_stderr:
            super().write(data, is_stderr=True)
        elif data:
            self._head_limit += len(data)
            self._append(data, False)

    def seal(self) -> None:
        """Say that the stream is whole, unless it is not. Call it after `close`."""
        if not self.lost_bytes:
            with suppress(OSError):
                write_json(self._folder / _SEAL, self.size)

    def _append(self, data: bytes, is_stderr: bool) -> None:
        """Write until the first loss. Bytes after a gap, or a note of it, would pass for the job's."""
        if self.size - self._looked_at >= _BYTES_BETWEEN_LOOKS:
            self._looked_at = self.size
            with suppress(OSError):
                self.is_too_large = self.size > shutil.disk_usage(self._folder).free
        written = 0 if self.lost_bytes or self.is_too_large else self._write(data, is_stderr)
        self.lost_bytes += len(data) - written


def sealed_size(stream: Path) -> int | None:
    size: int | None = read_json(stream / _SEAL)
    return size


def stdout_ahead(raw_switches: bytes, offset: int, size: int) -> int:
    """Count the bytes of standard output from the offset to the next switch, in a stream of that size."""
    switches = switch_offsets(raw_switches)
    passed = bisect_right(switches, offset)
    return 0 if passed % 2 else min([size, *switches[passed : passed + 1]]) - offset
