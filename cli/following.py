"""Follows jobs to their end, and tells what happens on the way."""

import asyncio
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities import calls
from mulligan.cli import story
from mulligan.cli.terminal import print_json, tell, warn
from mulligan.client._connect import address_of
from mulligan.client._jobs import JobClient, Record
from mulligan.client._logs import Output, read_log
from mulligan.engine import names
from mulligan.engine.errors import UnavailableError
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.retry.plan import Decision
from mulligan.engine.words import count

# Up to this many jobs are each polled and told of in full. Beyond it, only those that do not succeed are.
MOST_NARRATED = 20
_MOST_INDICES_TOLD = 1_000
_WAITS_AT_ONCE = 32
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5.0
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)

T = TypeVar("T")
Sink = Callable[[Output], None]


def to_own_streams(output: Output) -> None:
    stream = sys.stderr if output.is_stderr else sys.stdout
    stream.buffer.write(output.data)
    stream.buffer.flush()


def to_stderr(output: Output) -> None:
    to_own_streams(output._replace(is_stderr=True))


def to_stdout(output: Output) -> None:
    to_own_streams(output._replace(is_stderr=False))


class Follower:
    def __init__(self, jobs: JobClient) -> None:
        self._jobs = jobs
        self._trouble = ""

    async def all(self, ids: Sequence[str], *, with_indices: bool) -> list[Record]:
        """An array is replaced by its jobs where that is asked for, or cheap and of interest."""
        narrated = len(ids) <= MOST_NARRATED

        async def follow(job_id: str) -> list[Record]:
            record = await (self.one(job_id) if narrated else self._quietly(job_id))
            if isinstance(record, JobRecord):
                return [record]
            if not (with_indices or (record.failed and record.size <= _MOST_INDICES_TOLD)):
                return [record]
            indices = (names.index_id(record.id, index) for index in range(record.started))
            return [*await calls.for_each(indices, self._quietly), *_never_started(record)]

        return [record for group in await calls.for_each(ids, follow, _WAITS_AT_ONCE) for record in group]

    async def one(self, job_id: str, sink: Sink | None = None, *, first: int = 1, rank: int = 0) -> Record:
        """With a sink, it also streams the output of each attempt from the given one on."""
        ending = asyncio.create_task(self._patiently(lambda: self._jobs.wait(job_id)))
        begun = told = first - 1
        pause, message, explained = _FIRST_PAUSE, None, -1
        try:
            while True:
                record = (
                    ending.result()
                    if ending.done()
                    else await self._patiently(lambda: self._jobs.record(job_id))
                )
                prefix = "" if sink else f"{story.label(record)}: "
                attempts = record.attempts if isinstance(record, JobRecord) else ()
                if told < begun and attempts[told].decision in (Decision.RETRY, Decision.REQUEUE):
                    tell(prefix + story.setback(attempts[told]))
                    told += 1
                elif begun < len(attempts):
                    if begun >= first:
                        tell(prefix + story.new_try(attempts[begun], attempts[begun - 1]))
                    begun, pause = begun + 1, _FIRST_PAUSE
                    if sink and isinstance(record, JobRecord):
                        await self._stream(record, begun, rank, sink)
                elif record.state.is_final:
                    if not sink or record.state is not State.SUCCEEDED or len(attempts) > 1:
                        tell(prefix + story.ending(record))
                    return record
                else:
                    if record.message and record.message != message:
                        tell(prefix + record.message)
                    elif (
                        sink
                        and record.state is State.QUEUED
                        and not record.message
                        and pause > 1
                        and explained < begun
                    ):
                        explained = begun
                        for reason in await self._patiently(lambda: self._jobs.pool.why(job_id)):
                            tell(f"Waiting. {reason.words()}")
                    message, pause = record.message, min(pause * 1.2, _LONGEST_PAUSE)
                    await asyncio.wait([ending], timeout=pause)
        finally:
            ending.cancel()

    async def _stream(self, record: JobRecord, number: int, rank: int, sink: Sink) -> None:
        if record.attempts[number - 1].subcategory == "lease-returned":
            return
        try:
            async for output in read_log(self._jobs, record, number, rank, follow=True):
                sink(output)
        except (UnavailableError, RPCError) as error:
            warn(f"the output of attempt {number} is cut short: {error}")

    async def _quietly(self, job_id: str) -> Record:
        record = await self._patiently(lambda: self._jobs.wait(job_id))
        if record.state is State.FAILED:
            tell(f"{story.label(record)}: {story.ending(record)}")
        return record

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Jobs outlive an outage, so waiting for them does too."""
        while True:
            try:
                return await call()
            except UnavailableError as error:
                trouble = str(error)
            except RPCError as error:
                if error.status not in _PASSING:
                    raise
                trouble = f"Temporal at {address_of(self._jobs.pool.client)} does not answer."
            if trouble != self._trouble:
                self._trouble = trouble
                warn(f"{trouble} Still waiting.")
            await asyncio.sleep(1)


def _never_started(array: ArrayRecord) -> list[JobRecord]:
    return [
        JobRecord(
            id=names.index_id(array.id, index),
            name=array.name,
            index=index,
            queue=array.queue,
            job_set_id=array.job_set_id,
            priority=array.priority,
            state=State.CANCELLED,
            submitted_at=array.submitted_at,
        )
        for index in range(array.started, array.size)
    ]


async def conclude(jobs: JobClient, records: Sequence[Record], *, as_json: bool) -> int:
    """Prints the report, and returns the exit status."""
    states: Counter[State] = Counter()
    for record in records:
        if isinstance(record, ArrayRecord):
            cancelled = record.size - record.succeeded - record.failed
            states += Counter(
                {State.SUCCEEDED: record.succeeded, State.FAILED: record.failed, State.CANCELLED: cancelled}
            )
        else:
            states[record.state] += 1
    if states.total() > 1:
        tell(
            f"{count(states.total(), 'job')}: "
            + ", ".join(f"{number} {state.lower()}" for state, number in states.items())
            + "."
        )
    if as_json:
        attempts = [
            attempt for record in records if isinstance(record, JobRecord) for attempt in record.attempts
        ]
        in_order = sorted(
            (each for each in attempts if each.round),
            key=lambda each: each.finished_at.timestamp() if each.finished_at else 0,
        )
        rounds = await calls.for_each(
            dict.fromkeys(each.round for each in in_order if each.round), jobs.pool.round
        )
        print_json({"jobs": records, "rounds": [each for each in rounds if each]})
    return 0 if set(states) <= {State.SUCCEEDED} else 1
