"""Packs: one job that runs many indices of an array, one after another, under one grant."""

from collections.abc import Sequence
from typing import Literal

from mulligan.engine.attempt.messages import Outcome, Pack
from mulligan.engine.model import Model, json_bytes
from mulligan.engine.pool.messages import Grant
from mulligan.engine.scheduling.bookings import Seat
from mulligan.engine.scheduling.elastic import ElasticTerms
from mulligan.engine.spec.node import Runtime

# What one pack's outcomes may take, since they end in one payload. Large results make a pack stop early.
_MOST_PACK_BYTES = 700_000
LONGEST_PACKED_JOB_SECONDS = 10.0
LONGEST_PACK_SECONDS = 60.0


class PackedRun(Model):
    """The first attempt of an index."""

    node: str
    runtime: Runtime | None = None
    memory: int
    elastic: ElasticTerms | None = None
    outcome: Outcome

    def as_grant(self, job: str) -> Grant:
        """Make a grant that only fills in the job's record, since the attempt is over."""
        return Grant(
            job=job,
            attempt=1,
            seats=(Seat(self.node),),
            agents=(),
            first_address="",
            runtime=self.runtime,
            memory=self.memory,
            elastic=self.elastic,
            config_version=0,
            node_lost_after=0,
        )


def rest_of(pack: Pack, runs: Sequence[PackedRun]) -> Pack:
    used = sum(json_bytes(run.outcome) for run in runs)
    return Pack(first=pack.first + len(runs), count=pack.count - len(runs), room=_MOST_PACK_BYTES - used)


def was_misjudged(pack: int | Literal["auto"] | None, *, seconds: float, indices: int) -> bool:
    """Whether an automatic pack should give up its other indices, after these took so long."""
    return pack == "auto" and seconds > min(indices * LONGEST_PACKED_JOB_SECONDS, 2 * LONGEST_PACK_SECONDS)
