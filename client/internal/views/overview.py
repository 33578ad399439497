"""What `top` shows: the pool's own lists, and its running jobs with their use."""

import asyncio
import time
from collections import defaultdict

from mulligan.activities.tasks import for_each
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Listing, Selection
from mulligan.client.internal.pool.client import Overview
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.use_curve import CurrentUse
from mulligan.engine.job.attempt_curve import running_attempt
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment

MOST_ROWS = 30
_MOST_RANKS = 4
# Arrays count as running too.
_MOST_SEARCHED = 200
# A node that is elsewhere is asked through a workflow: this seldom, and all of them once a second at most.
_NODE_INTERVAL, _SECONDS_A_CALL = 5.0, 1.0
_RECORDS_SECONDS = 5.0


class RunningJob(Model):
    """A running job, or one replica of a gang. This is JSON that users read."""

    id: str
    name: str
    queue: str
    submitted_at: Moment
    submitted_by: str | None
    attempt: int
    # None unless it is a gang.
    rank: int | None
    node: str
    started_at: Moment | None
    memory_bytes: int
    # None in its first second, for another person's job, and if its node does not answer.
    use: CurrentUse | None = None


class TopView(Overview):
    """All that `top` shows. This is JSON that users read."""

    # The latest to be submitted.
    jobs: list[RunningJob]

    @property
    def running(self) -> int:
        # A queue's counts include those of the queues beneath it.
        return sum(each.running for each in self.queues if "." not in each.name)

    @property
    def waiting(self) -> int:
        return sum(each.waiting for each in self.queues if "." not in each.name)


def _attempt_id(row: RunningJob) -> AttemptId:
    return AttemptId(job=row.id, submitted_at=row.submitted_at, number=row.attempt, rank=row.rank or 0)


def _rows_of(record: Record) -> list[RunningJob]:
    if not (attempt := running_attempt(record)):
        return []
    places: list[tuple[int | None, str]] = [(each.rank, each.node) for each in attempt.replicas or ()]
    return [
        RunningJob(
            id=record.id,
            name=record.name,
            queue=record.queue,
            submitted_at=record.submitted_at,
            submitted_by=record.submitted_by,
            attempt=attempt.number,
            rank=rank,
            node=node,
            started_at=attempt.started_at,
            memory_bytes=attempt.memory_bytes,
        )
        for rank, node in places[:_MOST_RANKS] or [(None, attempt.node)]
    ]


class OverviewReader:
    """Reads one overview after another. It asks a job once for each attempt, and a node only now and then."""

    def __init__(self, jobs: JobClient) -> None:
        self._jobs = jobs
        self._rows: dict[Listing, list[RunningJob]] = {}
        self._uses: dict[AttemptId, CurrentUse | None] = {}
        self._next_call = 0.0
        self._reading = asyncio.Lock()

    async def read(self) -> TopView:
        of_pool = await self._jobs.pool.overview()
        async with self._reading:
            rows = await self._running() if any(each.running for each in of_pool.queues) else []
            await self._read_uses(rows)
            jobs = [row.but(use=self._uses[_attempt_id(row)]) for row in rows]
        return TopView(**dict(of_pool), jobs=jobs)

    async def _running(self) -> list[RunningJob]:
        from mulligan.client.internal.views.attempt_use import if_soon

        listed: list[Listing] = []
        async for job in self._jobs.search.listings(Selection(state=State.RUNNING), _MOST_SEARCHED):
            if not job.is_array:
                listed.append(job)
            if len(listed) == MOST_ROWS:
                break
        self._rows = {job: self._rows[job] for job in listed if self._rows.get(job)}

        async def read(job: Listing) -> None:
            if record := await if_soon(self._jobs.record(job.id), _RECORDS_SECONDS):
                self._rows[job] = _rows_of(record)

        await if_soon(for_each([job for job in listed if job not in self._rows], read), _RECORDS_SECONDS)
        return [row for job in listed for row in self._rows.get(job, ())][:MOST_ROWS]

    async def _read_uses(self, rows: list[RunningJob]) -> None:
        from mulligan.client.internal.jobs.use_curves import are_here, read_current
        from mulligan.client.internal.views.attempt_use import if_soon

        pool, by_node = self._jobs.pool.name, defaultdict[str, list[AttemptId]](list)
        for row in rows:
            by_node[row.node].append(_attempt_id(row))
        self._uses = {each: self._uses.get(each) for each in map(_attempt_id, rows)}
        elsewhere = {node for node, attempts in by_node.items() if not are_here(pool, node, attempts)}
        is_due = time.monotonic() >= self._next_call
        if is_due and elsewhere:
            self._next_call = time.monotonic() + max(_NODE_INTERVAL, len(elsewhere) * _SECONDS_A_CALL)

        async def read(node: str) -> None:
            uses = await if_soon(read_current(self._jobs, pool, node, attempts := by_node[node]))
            self._uses.update(zip(attempts, uses or [None] * len(attempts), strict=True))

        await asyncio.gather(*(read(node) for node in by_node if is_due or node not in elsewhere))
