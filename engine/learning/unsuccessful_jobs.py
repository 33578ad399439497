"""The jobs of each set that are not known to have succeeded, since Temporal may forget them.

A terminated job says nothing. So a job is noted whenever the pool loses sight of it, and only its success
takes the note away. An array answers for its own jobs.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from mulligan.engine import names
from mulligan.engine.model import Model

# That is some 8,000 jobs. Each is counted with its time, and the punctuation around both.
MOST_BYTES, _ENTRY_BYTES = 400_000, 24
MOST_FORGOTTEN_SETS = 10_000


class JobEnded(Model):
    queue: str
    job_set: str
    has_succeeded: bool


class SetDoubts(Model):
    """What may keep a set from having succeeded, whatever its records say."""

    jobs: tuple[str, ...] = ()
    # When the first was noted of those whose ids there was no room for.
    forgotten_since: float | None = None


@dataclass(slots=True)
class UnsuccessfulJobs:
    # When each job was last noted, by its queue and set. The set that was least lately heard of comes first.
    sets: dict[str, dict[str, float]] = field(default_factory=dict)
    # Each set's `forgotten_since`, by the digest of its name, in the same order.
    forgotten: dict[str, float] = field(default_factory=dict)
    size: Annotated[int, Field(exclude=True)] = field(default=0, compare=False)

    def record(self, job: str, ended: JobEnded, now: float) -> None:
        if self.forgotten and (digest := _digest(ended.job_set)) in self.forgotten:
            self.forgotten[digest] = self.forgotten.pop(digest)
        jobs = self.sets.pop(key := f"{ended.queue} {ended.job_set}", {})
        if jobs:
            self.size -= _bytes(key)
        if job in jobs:
            self.size -= _bytes(job)
        if ended.has_succeeded:
            jobs.pop(job, None)
        else:
            jobs[job] = now
            self.size += _bytes(job)
        if jobs:
            self.sets[key] = jobs
            self.size += _bytes(key)
        while self.size > MOST_BYTES:
            # One flood must not wash out all other sets.
            is_flood = key in self.sets and _size_of(key, jobs) > MOST_BYTES // 2
            self._forget(key if is_flood else next(iter(self.sets)))

    def lose_sight_of(self, job: str, queue: str, job_set: str, now: float) -> None:
        if not _is_in_array(job):
            self.record(job, JobEnded(queue=queue, job_set=job_set, has_succeeded=False), now)

    def of(self, queue: str | None, job_set: str, in_sight: Iterable[str]) -> SetDoubts:
        """Return a set's doubts. Its jobs that wait or run are among them: they may have been terminated."""
        noted = (
            job
            for key, jobs in self.sets.items()
            if key.partition(" ")[2] == job_set and queue in (None, key.partition(" ")[0])
            for job in jobs
        )
        room = MOST_BYTES
        others = (job for job in in_sight if not _is_in_array(job) and (room := room - _bytes(job)) > 0)
        return SetDoubts(jobs=(*noted, *others), forgotten_since=self.forgotten.get(_digest(job_set)))

    def merge(self, piece: "UnsuccessfulJobs") -> None:
        for key, jobs in piece.sets.items():
            self.size += _size_of(key, jobs) - (_size_of(key, self.sets[key]) if key in self.sets else 0)
        self.sets |= piece.sets
        self.forgotten |= piece.forgotten

    def _forget(self, key: str) -> None:
        jobs, digest = self.sets.pop(key), _digest(key.partition(" ")[2])
        self.size -= _size_of(key, jobs)
        first = min(jobs.values())
        self.forgotten[digest] = min(self.forgotten.pop(digest, first), first)
        if len(self.forgotten) > MOST_FORGOTTEN_SETS:
            del self.forgotten[next(iter(self.forgotten))]


def _is_in_array(job: str) -> bool:
    return bool(names.split_index_id(job)) or names.is_pack_id(job)


def _digest(job_set: str) -> str:
    return hashlib.blake2s(job_set.encode(), digest_size=6).hexdigest()


def _bytes(text: str) -> int:
    return len(text.encode()) + _ENTRY_BYTES


def _size_of(key: str, jobs: Iterable[str]) -> int:
    return _bytes(key) + sum(map(_bytes, jobs))
