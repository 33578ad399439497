"""Tells which of a container's lines are new, when a kubelet sends some again.

A kubelet can resume only from a whole second, and after a rotation it may lack that second's first lines.
So lines are known by their stamps. Two streams are stamped apart, and may be slightly out of order.
"""

import re
from datetime import UTC, datetime

# The latest stamp so far, and the bytes that were copied from its first line on.
Cursor = tuple[str, int]
START: Cursor = ("", 0)
_SECOND = len("2006-01-02T15:04:05")


def stamp_of(line: bytes) -> str:
    """Return a line's stamp in UTC and of one length, to compare as text. Raise `ValueError` if none."""
    written = line.partition(b" ")[0].decode()
    second = datetime.fromisoformat(written).astimezone(UTC).isoformat()[:_SECOND]
    fraction = re.match(r"\.(\d+)", written[_SECOND:])
    return f"{second}.{fraction[1] if fraction else '':0<9}"


class LogReading:
    """The reading of one response from the kubelet, which skips the lines that were seen before."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self._last, self._to_skip = cursor
        self._has_met_last = not self._last

    @property
    def since(self) -> str | None:
        return f"{self._last[:_SECOND]}Z" if self._last else None

    def new_part(self, stamp: str, piece: bytes) -> bytes:
        # A stored cursor may name a whole second.
        if stamp[: len(self._last)] > self._last:
            self._has_met_last, self._to_skip = True, 0
        self._has_met_last |= stamp.startswith(self._last)
        if not self._has_met_last:
            return b""
        new, self._to_skip = piece[self._to_skip :], max(self._to_skip - len(piece), 0)
        latest, copied = self.cursor
        if stamp.startswith(latest) and latest:
            self.cursor = latest, copied + len(new)
        elif stamp > latest:
            self.cursor = stamp, len(new)
        # A line of an earlier second will not be sent again, so it is not counted.
        elif stamp[:_SECOND] == latest[:_SECOND]:
            self.cursor = latest, copied + len(new)
        return new
