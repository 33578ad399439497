"""Follows jobs to their end, and tells what happens on the way."""

import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial

from temporalio.service import RPCError

from mulligan.activities.tasks import for_each
from mulligan.cli.failure_report import FailureReport
from mulligan.cli.render.progress import ProgressTally, meter, states_in
from mulligan.cli.render.terminal import print_json, tell, warn
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.logs import Output, read_log
from mulligan.client.internal.jobs.results import read_unexpired
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.client.internal.views.job_details import spec_of_job
from mulligan.engine import names
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.reports.events import Event, EventReader
from mulligan.engine.reports.spec_details import JobDetails
from mulligan.engine.words import count, shortened

# Up to this many jobs are each polled and told of in full. Beyond it, as many that do not succeed are.
MOST_NARRATED = 20
_MOST_CAUSES_TOLD = 10
_UNEXPLAINED_SECONDS = 5.0

Sink = Callable[[Output], None]
# Copies the output of a job's attempt with this number, until the attempt ends.
Follower = Callable[[JobRecord, int], Awaitable[None]]


def warn_of_expired(number: int, array: str) -> None:
    if number:
        warn(f"left out {count(number, 'job')} of {array}, past the namespace's retention.")


def to_own_streams(output: Output) -> None:
    stream = sys.stderr if output.is_stderr else sys.stdout
    stream.buffer.write(output.data)
    stream.buffer.flush()


def to_stderr(output: Output) -> None:
    to_own_streams(output._replace(is_stderr=True))


def to_stdout(output: Output) -> None:
    to_own_streams(output._replace(is_stderr=False))


class JobReporter:
    def __init__(self, jobs: JobClient, *, has_submitted: bool = False) -> None:
        self._has_submitted = has_submitted
        self._jobs = jobs
        self._watcher = Watcher(jobs, warn)

    async def all(self, ids: Sequence[str]) -> list[Record]:
        def see_end(record: Record) -> None:
            tally.see(record)
            is_news = record.reason or (record.attempts and record.attempts[-1].message)
            if is_news and next(endings_told) < MOST_NARRATED:
                tell(f"{job_text.label(record)}: {job_text.ending(record)}")

        with meter("ended") as show:
            tally, endings_told = ProgressTally(len(ids), show), itertools.count()
            show(0, len(ids))
            if len(ids) > MOST_NARRATED:
                return await self._watcher.wait_many(ids, see_end)
            return await for_each(ids, partial(self.one, see=tally.see), MOST_NARRATED)

    async def with_indices(self, record: Record) -> list[JobRecord]:
        """Return a job's own record, or the records of the jobs of an array that has ended."""
        if isinstance(record, JobRecord):
            return [record]
        ended = await read_unexpired(record.job_ids(range(record.started)), self._watcher.wait)
        warn_of_expired(record.started - len(ended), record.id)
        return [*(each for each in ended if isinstance(each, JobRecord)), *_never_started(record)]

    async def one(
        self,
        job_id: str,
        follow: Follower | None = None,
        *,
        first: int = 1,
        see: Callable[[Record], None] = lambda _: None,
        is_labelled: bool = False,
    ) -> Record:
        """Follow one job to its end. With `follow`, also stream each attempt's output from `first` on."""
        reader, explain_at = EventReader(first), time.monotonic() + _UNEXPLAINED_SECONDS
        async with aclosing(self._watcher.records(job_id)) as records:
            async for record in records:
                see(record)
                for event in reader.read(record):
                    if _is_news(event, first, streams=bool(follow)):
                        is_alone = follow and not is_labelled
                        tell(event.message if is_alone else f"{job_text.label(record)}: {event.message}")
                    if follow and event.kind == "started" and event.attempt and isinstance(record, JobRecord):
                        await follow(record, event.attempt.number)
                if not follow or is_labelled or record.state is not State.QUEUED or record.message:
                    explain_at = time.monotonic() + _UNEXPLAINED_SECONDS
                elif time.monotonic() >= explain_at:
                    explain_at = math.inf
                    for reason in await self._watcher.patiently(lambda: self._jobs.pool.why(job_id)):
                        tell(f"Waiting. {reason.words()}")
        return record

    async def copy_log(self, record: JobRecord, number: int, *, sink: Sink, rank: int = 0) -> None:
        try:
            async for output in read_log(self._jobs, record, number, rank, follow=True):
                sink(output)
        except (UnavailableError, RPCError) as error:
            warn(f"the output of attempt {number} is cut short: {error}")
        except InputError:
            # A node that hides a job's log from its submitter has refused the job, whose end then says why.
            if not self._has_submitted:
                raise


def _is_news(event: Event, first: int, *, streams: bool) -> bool:
    match event.kind:
        case "started":
            return bool(event.attempt and event.attempt.number > first)
        case "failed":
            return event.will_retry
        case "ended":
            record = event.record
            news = [each.message or job_text.describe_growth(each) for each in record.attempts]
            is_plain = record.state is State.SUCCEEDED and news == [None]
            return not (streams and is_plain)
    return True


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
            submitted_by=array.submitted_by,
            reason=array.reason,
            message=array.message if array.reason else None,
        )
        for index in array.index_ranges.from_position(array.started)
    ]


def _cached_in(record: Record) -> int:
    return record.cached if isinstance(record, ArrayRecord) else bool(record.cached_from)


async def conclude(
    jobs: JobClient,
    records: Sequence[Record],
    *,
    as_json: bool,
    groups: bool = True,
    expired: Sequence[str] = (),
) -> int:
    """Print the report, and return the exit status. `expired` names forgotten jobs that did not succeed."""
    states = sum(map(states_in, records), Counter[State]())
    if states.total() > 1:
        tell(
            f"{count(states.total(), 'job')}: "
            + ", ".join(f"{number} {state.lower()}" for state, number in states.items())
            + "."
        )
    if states.total() > 1 and (cached := sum(map(_cached_in, records))):
        tell(f"{count(cached, 'job')} did not run, but took earlier work from the cache.")
    if groups and states[State.FAILED]:
        tell("\n".join((await FailureReport.of(jobs, records)).lines(_MOST_CAUSES_TOLD)))
    if expired:
        tell(
            f"Also did not succeed, and past the namespace's retention: {shortened(', '.join(expired), 500)}."
        )
    if as_json:
        reporter, members, entries = JobReporter(jobs), list[JobRecord](), list[object]()
        for record, spec in zip(records, await for_each(records, partial(spec_of_job, jobs)), strict=True):
            members += (own := await reporter.with_indices(record))
            entries += (JobDetails.of(spec, each) for each in own)
        attempts = [attempt for record in members for attempt in record.attempts]
        in_order = sorted(
            (each for each in attempts if each.round),
            key=lambda each: each.finished_at.timestamp() if each.finished_at else 0,
        )
        rounds = await for_each(dict.fromkeys(each.round for each in in_order if each.round), jobs.pool.round)
        print_json(
            {"jobs": entries, "rounds": [each for each in rounds if each]}
            | ({"expired": expired} if expired else {})
        )
    return 0 if set(states) <= {State.SUCCEEDED} and not expired else 1
