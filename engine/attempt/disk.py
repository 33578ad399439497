"""When a disk is too full, and whose doing that is. The supervisor imports this, so it needs no pydantic."""

import re
from typing import Literal, NamedTuple

Measure = Literal["bytes", "inodes"]
_MEASURES: tuple[Measure, ...] = ("bytes", "inodes")
_NO_SPACE = re.compile(r"no space left|ENOSPC|disk (is )?full|not enough (free )?(disk )?space", re.I)


class Space(NamedTuple):
    bytes: int = 0
    inodes: int = 0

    def of(self, measure: Measure) -> int:
        return self.bytes if measure == "bytes" else self.inodes

    def most(self, other: "Space") -> "Space":
        return Space(*map(max, self, other))

    def least(self, other: "Space") -> "Space":
        return Space(*map(min, self, other))


class Level(NamedTuple):
    """A least amount of free space. On a small disk it is one of so many parts, if that is less."""

    free: Space
    parts: int


# Below these, in turn: a node removes what it can, it takes no work, and writes fail.
PRESSED = Level(Space(5 << 30, 50_000), 10)
SHORT = Level(Space(128 << 20, 100), 20)
FULL = Level(Space(16 << 20, 10), 50)


class Disk(NamedTuple):
    size: Space
    free: Space

    def least_free(self, level: Level) -> Space:
        return level.free.least(Space(*(each // level.parts for each in self.size)))

    def lacks(self, level: Level, more_bytes: int = 0) -> Measure | None:
        """Return what the disk has too little of, once so many more bytes are written."""
        free, least = Space(self.free.bytes - more_bytes, self.free.inodes), self.least_free(level)
        return next((each for each in _MEASURES if free.of(each) < least.of(each)), None)


def says_no_space(stderr: str) -> bool:
    return bool(_NO_SPACE.search(stderr))


class Shortage(NamedTuple):
    """What an attempt knows of a disk that ran out, all in the measure that did."""

    # The most that its folders were seen to hold, and all that its processes wrote, to whatever disk.
    held: int
    written: int
    # Its `disk`, or 0.
    booked: int
    free_at_start: int
    least_free: int
    # The room that jobs have on the disk: what is free now, and what their scratch and inputs hold.
    room: int
    held_by_others: int

    @property
    def taken(self) -> int:
        """What the attempt took. Space that no folder accounts for is its own, as far as it wrote as much."""
        unexplained = self.free_at_start - self.least_free - self.held_by_others
        return max(self.held, min(self.written, unexplained))

    @property
    def is_own_doing(self) -> bool:
        """Whether it took half of the room or more, and had not booked that."""
        room = max(self.room, self.free_at_start)
        had_booked_it = self.taken <= self.booked <= room
        return self.taken * 2 >= room and not had_booked_it
