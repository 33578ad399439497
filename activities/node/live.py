"""The attempts whose ends a node has yet to report, and what it remembers of earlier ones."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Annotated, Self

from pydantic import Field

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.node_room import Holding
from mulligan.engine.attempt.use_reports import first_holding
from mulligan.engine.model import Model
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.spec.quantities import MEMORY, Amounts

# A call is repeated within moments of the one whose answer was lost.
_MOST_REMEMBERED = 10_000


class LiveEntry(Model):
    id: AttemptId
    resources: Amounts
    task_token: str
    gpus: tuple[int, ...] = ()
    growth: Annotated[GrowthTerms | None, Field(alias="elastic")] = None
    is_replica: bool = False

    @classmethod
    def of(cls, request: AttemptRequest, task_token: bytes) -> Self:
        return cls(
            id=request.id,
            resources=request.resources,
            task_token=task_token.hex(),
            gpus=request.gpus,
            growth=request.growth,
            is_replica=request.spec.replicas > 1,
        )

    @property
    def first_holding(self) -> Holding:
        return first_holding(self.resources[MEMORY], self.growth, is_replica=self.is_replica)


class LiveAttempts:
    """The live attempts. Each has a file for the next agent; this one goes by memory, safe from jobs."""

    def __init__(self, dirs: NodeDirs) -> None:
        self._dirs = dirs
        self.entries: dict[AttemptId, LiveEntry] = {}
        self._was_started: OrderedDict[AttemptId, bool | None] = OrderedDict()

    def load(self) -> None:
        self._dirs.live.mkdir(parents=True, exist_ok=True)
        for path in self._dirs.live.glob("*.json"):
            if fields := read_json(path):
                entry = LiveEntry.model_validate(fields)
                self.entries[entry.id] = entry
            if not fields or self._dirs.attempt(entry.id).result.exists():
                path.unlink(missing_ok=True)

    def add(self, entry: LiveEntry) -> None:
        """Record an attempt as live. It is in memory even if its file could not be written."""
        self.entries[entry.id] = entry
        self._dirs.live.mkdir(parents=True, exist_ok=True)
        write_json(self._dirs.live_entry(entry.id), entry.model_dump(mode="json"))

    def remove(self, attempt: AttemptId) -> None:
        self.entries.pop(attempt, None)
        self._dirs.live_entry(attempt).unlink(missing_ok=True)

    def remember(self, attempt: AttemptId, *, was_started: bool | None) -> None:
        self._was_started[attempt] = was_started
        if len(self._was_started) > _MOST_REMEMBERED:
            self._was_started.popitem(last=False)

    def knows(self, attempt: AttemptId) -> bool:
        return attempt in self.entries or attempt in self._was_started

    def was_started(self, attempt: AttemptId) -> bool | None:
        """Return whether an attempt was started, or None if this agent cannot tell."""
        return attempt in self.entries or self._was_started.get(attempt)

    def has_room(
        self, request: AttemptRequest, capacity: Amounts, is_running: Callable[[AttemptId], bool]
    ) -> bool:
        """Whether the node has room in all but memory, whose bookings move."""

        def fits_beside(attempts: Iterable[AttemptId]) -> bool:
            free = dict(capacity)
            for attempt in attempts:
                add_to(free, self.entries[attempt].resources | {MEMORY: 0}, -1)
            return copies(request.booked, free) > 0

        # Only when it looks full is it worth finding out which attempts ended unreported.
        return fits_beside(self.entries) or fits_beside(filter(is_running, self.entries))

    def sharing_gpus_with(self, request: AttemptRequest) -> list[LiveEntry]:
        wanted = set(request.gpus)
        return [entry for entry in self.entries.values() if wanted.intersection(entry.gpus)] if wanted else []
