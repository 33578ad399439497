"""The command `logs`."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mulligan.activities.tasks import for_each
from mulligan.cli.job_reporter import JobReporter, Sink, to_stdout
from mulligan.cli.render.terminal import print_json, tell, warn
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.logs import Output, read_log
from mulligan.client.internal.jobs.results import failed_members
from mulligan.client.internal.jobs.targets import Targets
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.engine import names
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.words import count, printable

_FOLLOWED_AT_ONCE = 32
_LONGEST_LINE = 64 << 10


class LogChoice(NamedTuple):
    attempt: int | None
    rank: int
    only_failed: bool
    follows: bool


class _LabelledLines:
    """A printer of whole lines, each after its job's id, so that jobs which write at once do not mix."""

    def __init__(self, job_id: str) -> None:
        self._label, self._unfinished = f"{printable(job_id)}| ".encode(), b""

    def __call__(self, output: Output) -> None:
        *lines, self._unfinished = (self._unfinished + output.data).split(b"\n")
        to_stdout(Output(b"".join(self._label + line + b"\n" for line in lines), is_stderr=False))
        if len(self._unfinished) > _LONGEST_LINE:
            self.end_line()

    def end_line(self) -> None:
        if self._unfinished:
            self(Output(b"\n", is_stderr=False))


async def logs(targets: Targets, choice: LogChoice, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        records = await for_each(
            await targets.resolve(jobs, unfinished=False, takes_indices=True), jobs.record
        )
        if len(targets.ids) == len(records) == 1 and isinstance(record := records[0], JobRecord):
            await _of_one(jobs, record, choice, as_json=as_json)
        else:
            await _of_many(jobs, await _job_ids(jobs, records, choice), choice, as_json=as_json)


async def _of_one(jobs: JobClient, record: JobRecord, choice: LogChoice, *, as_json: bool) -> None:
    gathered: list[Output] = []
    if record.cached_from:
        tell(f"Job {record.id} did not run. Its work was that of {record.cached_from}, which has the log.")
    if names.is_pack_id(record.id):
        tell(f"{record.id} is a pack, and has no log of its own. Each of its indices has one.")
    attempt = await _read(jobs, record, choice, gathered.append if as_json else to_stdout)
    if attempt is None and choice.only_failed:
        tell(f"Job {record.id} has no log of a failure.")
    elif attempt is None and not (choice.follows or record.cached_from):
        tell(f"Job {record.id} has not run, so it has no log.")
    if as_json:
        print_json(_entry(record.id, attempt, gathered))


async def _of_many(jobs: JobClient, ids: Sequence[str], choice: LogChoice, *, as_json: bool) -> None:
    unread: list[MulliganError] = []

    async def read(job_id: str) -> dict[str, object] | None:
        gathered, lines, attempt = list[Output](), _LabelledLines(job_id), None
        try:
            record = await jobs.one_job(job_id)
            if (choice.attempt or 0) <= len(record.attempts):
                attempt = await _read(
                    jobs, record, choice, gathered.append if as_json else lines, is_labelled=True
                )
        except MulliganError as error:
            # An array that is cancelled makes no more jobs.
            if not isinstance(error, InputError) or await _exists(jobs, job_id):
                unread.append(error)
        lines.end_line()
        return _entry(job_id, attempt, gathered) if attempt or gathered else None

    entries = list(filter(None, await for_each(ids, read, _FOLLOWED_AT_ONCE if choice.follows else 1)))
    if as_json:
        print_json({"logs": entries})
    if unread:
        kind = InputError if isinstance(unread[0], InputError) else UnavailableError
        raise kind(f"could not read {count(len(unread), 'log')}: {unread[0]}")
    if not (entries or choice.follows):
        tell("No job has failed." if choice.only_failed else "No job has such a log yet.")


async def _job_ids(jobs: JobClient, records: Sequence[Record], choice: LogChoice) -> list[str]:
    ids: list[str] = []
    for record in records:
        if not isinstance(record, ArrayRecord):
            ids.append(record.id)
        elif choice.follows and not record.state.is_final:
            ids += record.job_ids(range(record.size))
        elif choice.only_failed:
            ids += await failed_members(jobs, record.id, record.index_ranges)
        else:
            ids += record.job_ids(range(record.started))
    return list(dict.fromkeys(ids))


async def _read(
    jobs: JobClient, record: JobRecord, choice: LogChoice, sink: Sink, *, is_labelled: bool = False
) -> int | None:
    """Pass a job's log to the sink. Return the attempt's number, if just one was read."""
    if choice.only_failed:
        latest = await Watcher(jobs, warn).wait(record.id) if choice.follows else record
        if not (isinstance(latest, JobRecord) and latest.state is State.FAILED):
            return None
        record = latest
    elif choice.follows and not choice.attempt:
        reporter = JobReporter(jobs)
        follow = partial(reporter.copy_log, sink=sink, rank=choice.rank)
        await reporter.one(record.id, follow, first=len(record.attempts) or 1, is_labelled=is_labelled)
        return None
    if attempt := choice.attempt or len(record.attempts):
        async for output in read_log(jobs, record, attempt, choice.rank, follow=choice.follows):
            sink(output)
    return attempt or None


async def _exists(jobs: JobClient, job_id: str) -> bool:
    try:
        await jobs.require(job_id)
    except InputError:
        return False
    return True


def _entry(job_id: str, attempt: int | None, gathered: list[Output]) -> dict[str, object]:
    return {
        "id": job_id,
        "attempt": attempt,
        "text": b"".join(each.data for each in gathered).decode(errors="replace"),
    }
