"""The indices of an array that were cancelled before they were jobs."""

from collections.abc import Container, Iterable

from pydantic import Field

from mulligan.engine.model import Model

# What an array keeps at a time. An index is forgotten once it has become a job, or its pack has ended.
MOST_CANCELLATIONS = 10_000


class Cancellations(Model):
    # The indices' positions, by who cancelled them. Nobody's name is the empty one.
    by: dict[str, tuple[int, ...]] = Field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.by)

    @property
    def cancellers(self) -> dict[int, str | None]:
        return {position: person or None for person, positions in self.by.items() for position in positions}

    def plus(self, more: "Cancellations") -> "Cancellations":
        """Add others. An index keeps its first canceller."""
        return _grouped((more.cancellers | self.cancellers).items())

    def among(self, positions: Container[int]) -> "Cancellations":
        return _grouped(each for each in self.cancellers.items() if each[0] in positions)

    def without(self, positions: Container[int]) -> "Cancellations":
        return _grouped(each for each in self.cancellers.items() if each[0] not in positions)


def _grouped(cancellers: Iterable[tuple[int, str | None]]) -> Cancellations:
    by: dict[str, list[int]] = {}
    for position, person in cancellers:
        by.setdefault(person or "", []).append(position)
    return Cancellations(by={person: tuple(positions) for person, positions in by.items()})
