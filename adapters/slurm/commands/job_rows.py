"""Jobs as Slurm's commands list them. A row reads its job's record and spec only if a column needs them."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar

from mulligan.adapters.slurm.host_lists import compress_numbers, expand_counts, expand_hosts
from mulligan.adapters.slurm.job_ids import among, is_numeric, is_own_number, our_id, own_number, slurm_id
from mulligan.adapters.slurm.script.placement import partition_of
from mulligan.adapters.slurm.script.predecessors import NUMBERS_LAST
from mulligan.adapters.slurm.shown_job import ShownJob
from mulligan.adapters.slurm.times import UNLIMITED
from mulligan.client import (
    ArrayRecord,
    Attempt,
    BlockingClient,
    InputError,
    JobRecord,
    Listing,
    SpecDetails,
    State,
    UnavailableError,
    this_person,
)
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.default_template import NEXTFLOW_PREFIX
from mulligan.engine.spec.index_ranges import parse_array

STATE_CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "OUT_OF_MEMORY": "OOM",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
}
_NEVER_HERE = (
    "BF BOOT_FAIL CF CONFIGURING CG COMPLETING DL DEADLINE PR PREEMPTED RQ REQUEUED RS RESIZING RV REVOKED "
    "S SUSPENDED ST STOPPED"
)
# Slurm's `MinJobAge`: how long an ended job stays known to all but `sacct`.
LISTED_SECONDS = 300
_STATES = {State.RUNNING: "RUNNING", State.SUCCEEDED: "COMPLETED", State.CANCELLED: "CANCELLED"}
_FAILURES = {"oom": "OUT_OF_MEMORY", "timeout": "TIMEOUT", "internal": "NODE_FAIL"}
_REASONS = {"FAILED": "NonZeroExitCode", "OUT_OF_MEMORY": "OutOfMemory", "TIMEOUT": "TimeLimit"}
_READ_AT_ONCE = 16
_LISTING_SECONDS = 10

T = TypeVar("T")


def states_in(text: str) -> set[str]:
    by_word = {word: {state} for state, code in STATE_CODES.items() for word in (state, code)}
    by_word |= {"ALL": set(STATE_CODES)} | {word: set() for word in _NEVER_HERE.split()}
    if unknown := [word for word in text.upper().split(",") if word not in by_word]:
        raise InputError(f"Invalid job state specified: {unknown[0]}. Use all, or {', '.join(STATE_CODES)}.")
    return {state for word in text.upper().split(",") for state in by_word[word]}


def own_user() -> str:
    return user_of(this_person()) or ""


def until_listed(is_so: Callable[[], object], seconds: float = _LISTING_SECONDS) -> None:
    """Give the list of jobs, which lags, a while to show what a command has just done."""
    give_up = time.monotonic() + seconds
    with suppress(UnavailableError):
        while not is_so() and time.monotonic() < give_up:
            time.sleep(0.1)


def ids_in(written: str) -> list[str]:
    """Expand a list of ids, which may hold ranges as `squeue` prints them: `31000000_[2-9]`."""
    ids = []
    for entry in re.findall(r"(?:\[[^]]*\]|[^,\s])+", written):
        if not (ranges := re.fullmatch(r"([0-9]+)_\[(.*)\]", entry)):
            ids.append(our_id(entry))
            continue
        try:
            ids += (our_id(f"{ranges[1]}_{index}") for index in parse_array(ranges[2]).indices)
        except ValueError as error:
            raise InputError(f"{entry[:60]}: {error}") from None
    return ids


class JobRow:
    """A job, or those of an array's jobs that have not begun."""

    def __init__(
        self, rows: "Rows", job: Listing | JobRecord | ArrayRecord, indices: Sequence[int] = ()
    ) -> None:
        self._rows, self._job, self.indices = rows, job, indices
        self.job_id = job.id.partition(".")[0] if indices else job.id
        self.name, self.account = job.name or "", job.queue or ""
        self.partition, self.user = partition_of(job.job_set_id), user_of(job.submitted_by) or ""
        self.submitted_at = job.submitted_at.timestamp()
        if isinstance(job, Listing):
            self.attempts, category = job.attempt_count, job.last_category
        else:
            self.attempts, category = len(job.attempts), job.attempts[-1].category if job.attempts else None
        self.state = _STATES.get(job.state) or _FAILURES.get(category or "", "FAILED")
        if indices and job.state.is_final:
            self.state = "CANCELLED"
        elif indices or job.state in (State.QUEUED, State.BACKOFF):
            # Nextflow gives up on a task that has begun and then stays pending.
            is_to_nextflow = self.attempts and self.name.startswith(NEXTFLOW_PREFIX)
            self.state = "RUNNING" if is_to_nextflow else "PENDING"
        self.has_ended = self.state not in ("PENDING", "RUNNING")

    @property
    def id(self) -> str:
        return f"{self.job_id}_[{self.index}]" if self.indices else slurm_id(self.job_id)

    @property
    def index(self) -> str:
        return compress_numbers(map(str, self.indices)) or self.job_id.partition(".")[2]

    @property
    def number(self) -> str:
        return own_number(self.job_id)

    @property
    def order(self) -> tuple[int, int]:
        number, _, index = self.job_id.partition(".")
        return int(number), self.indices[0] if self.indices else int(index or 0)

    def of_indices(self, indices: Sequence[int]) -> "JobRow":
        return JobRow(self._rows, self._job, indices)

    def each_index(self) -> list["JobRow"]:
        """Return a row for each job that this one stands for."""
        rows = [self.of_indices([index]) for index in self.indices]
        for row in rows:
            row.job_id, row.indices = f"{row.job_id}.{row.indices[0]}", ()
        return rows or [self]

    @property
    def record(self) -> JobRecord | ArrayRecord | None:
        return self._rows.record(self._job.id) if isinstance(self._job, Listing) else self._job

    @property
    def spec(self) -> SpecDetails | None:
        # An array's jobs have one spec, which the job of `record` may outlast.
        return self._rows.spec(self.job_id.partition(".")[0]) or self._rows.spec(self._job.id)

    @property
    def last(self) -> Attempt | None:
        """The attempt that the row tells of. A job between attempts is pending, and has none."""
        record = self.record if self.attempts and self.state != "PENDING" else None
        return record.attempts[-1] if record and record.attempts else None

    @property
    def nodes(self) -> str:
        last = self.last
        return (",".join(each.node for each in last.replicas or ()) or last.node) if last else ""

    @property
    def node_count(self) -> int:
        return len(self.nodes.split(",")) if self.last else self.spec.replicas if self.spec else 1

    @property
    def started_at(self) -> float | None:
        return _seconds(self.last.started_at) if self.last else None

    @property
    def ended_at(self) -> float | None:
        if not self.has_ended:
            return None
        if isinstance(self._job, Listing):
            return _seconds(self._job.ended_at)
        ran_out = self.last and self.last.finished_at and self.last.decision not in ("retry", "requeue")
        return _seconds(self.last.finished_at) if self.last and ran_out else self._rows.closed_at(self._job)

    @property
    def seconds(self) -> float:
        end = _seconds(self.last.finished_at) if self.last else None
        return max((end or time.time()) - self.started_at, 0) if self.started_at else 0

    @property
    def exit_status(self) -> tuple[int, int]:
        """The exit code and the signal, as Slurm has them for the whole job."""
        if self.state == "OUT_OF_MEMORY":
            return 0, 125
        if self.state in ("FAILED", "NODE_FAIL"):
            return (self.last.exit_code if self.last and self.state == "FAILED" else None) or 1, 0
        return 0, 0

    @property
    def reason(self) -> str:
        if self.state != "PENDING":
            return _REASONS.get(self.state, "None")
        record = self._rows.record(self.job_id) if self.indices else self.record
        waits_for = record.waits_for if record else None
        if not waits_for and self.indices and not isinstance(self._job, ArrayRecord) and self.record:
            waits_for = self.record.waits_for
        if waits_for == "predecessors":
            return "Dependency"
        return "BeginTime" if waits_for == "time" or self._job.state is State.BACKOFF else "Resources"

    @property
    def time_limit(self) -> float | None:
        record, last = self.record, self.last
        limit = (last.time_limit_seconds if last else None) or (
            record.new_time_limit_seconds if record else None
        )
        if not limit and self.spec:
            limit = self.spec.time_limit_seconds
        return limit if limit and limit < UNLIMITED else None

    @property
    def shown(self) -> ShownJob:
        spec, last = self.spec, self.last
        env = {name: value for name, value in (spec.env if spec else {}).items() if value != "(sealed)"}
        cpus = sum(expand_counts(env.get("SLURM_JOB_CPUS_PER_NODE", "")))
        return ShownJob(
            id=self.job_id,
            name=self.name,
            user=self.user,
            account=self.account,
            partition=self.partition,
            state=self.state,
            nodes=self.nodes,
            node_count=self.node_count,
            cpus=cpus or (round(spec.cpu * spec.replicas) if spec else 0),
            mebibytes=(last.memory_bytes if last else spec.memory_bytes if spec else 0) >> 20,
            working_dir=(spec.working_dir if spec else None) or "",
            env=env,
            time_limit=self.time_limit,
            submitted_at=self.submitted_at,
            started_at=self.started_at,
            seconds=self.seconds,
            restarts=max(self.attempts - (self.state != "PENDING"), 0),
            ended_at=self.ended_at,
            reason=self.reason,
            exit_code="{}:{}".format(*self.exit_status),
        )

    def matches(self, wanted: Mapping[str, str]) -> bool:
        """Whether the row has one of the listed values, in each of those fields."""
        own = {
            "name": [self.name],
            "user": [self.user],
            "account": [self.account],
            "partition": self.partition.split(","),
        }
        return all(
            wanted[field] in found or {*wanted[field].split(",")} & {*found}
            for field, found in own.items()
            if field in wanted
        ) and (
            "nodelist" not in wanted or bool({*expand_hosts(wanted["nodelist"])} & {*self.nodes.split(",")})
        )


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


class Rows:
    """Finds the rows of one command, and reads each record and spec for them once."""

    def __init__(self, client: BlockingClient) -> None:
        self.client = client
        self._read: dict[tuple[str, str], Any] = {}
        self._locks = defaultdict[tuple[str, str], threading.Lock](threading.Lock)

    def _once(self, kind: str, job_id: str, read: Callable[[], T]) -> T | None:
        with self._locks[kind, job_id]:
            if (kind, job_id) not in self._read:
                try:
                    self._read[kind, job_id] = read()
                except InputError:
                    self._read[kind, job_id] = None
        found: T | None = self._read[kind, job_id]
        return found

    def record(self, job_id: str) -> JobRecord | ArrayRecord | None:
        return self._once("record", job_id, lambda: self.client.get(job_id))

    def spec(self, job_id: str) -> SpecDetails | None:
        return self._once("spec", job_id, lambda: self.client.show(job_id).spec)

    def closed_at(self, job: JobRecord | ArrayRecord) -> float:
        """Find when a job ended that did not end with an attempt. The list may not have heard of that yet."""
        job_set = job.job_set_id
        listed = self._once(
            "set",
            job_set,
            lambda: {each.id: each for each in self.client.list_jobs(job_set_id=job_set, brief=True)},
        )
        found = (listed or {}).get(job.id) or (listed or {}).get(job.id.partition(".")[0])
        return (found and _seconds(found.ended_at)) or time.time()

    def resolved(self, ids: Sequence[str]) -> list[str]:
        """Replace the plain numbers of arrays' jobs by their ids."""
        listed = self.client.list_jobs(since=NUMBERS_LAST, brief=True) if any(map(is_own_number, ids)) else []
        return list(
            dict.fromkeys(
                among(each, (job.id for job in listed)) if is_own_number(each) else each for each in ids
            )
        )

    def named(self, ids: Sequence[str]) -> list[JobRow]:
        """Return the rows of jobs and of whole arrays. An unknown id has none."""
        found: list[JobRow] = []
        for record in filter(None, in_parallel(self.record, self.resolved(ids))):
            if isinstance(record, JobRecord):
                found.append(JobRow(self, record))
                continue
            made = [*record.job_ids(range(record.started)), *self._cancelled_ahead(record)]
            members = [JobRow(self, each) for each in in_parallel(self.record, made) if each]
            found += _with_pending_as_one([*members, *self._unmade(record, None)])
        return sorted(found, key=lambda row: row.order)

    def still_known(self, ids: Sequence[str]) -> list[JobRow]:
        """Return the named rows, less those that ended so long ago that only `sacct` would have them."""
        since = time.time() - LISTED_SECONDS
        return [row for row in self.named(ids) if (row.ended_at or since) >= since]

    def listed(self, *, since: float | None = None, name: str = "") -> list[JobRow]:
        """Return the rows of the jobs with numbers that are unfinished, or ended after a moment."""
        jobs = self.client.list_jobs(
            name=name if name and "," not in name else None,
            unfinished=since is None,
            since=None if since is None else datetime.fromtimestamp(max(since, 0), UTC),
            brief=True,
        )
        jobs = [each for each in jobs if is_numeric(each.id)]
        found = [JobRow(self, each) for each in jobs if not each.is_array]
        arrays = [each.id for each in jobs if each.is_array and each.state is not State.SUCCEEDED]
        for array in in_parallel(self.record, arrays):
            if isinstance(array, ArrayRecord):
                found += self._unmade(array, {row.job_id for row in found})
        return sorted(_with_pending_as_one(found), key=lambda row: row.order)

    def _cancelled_ahead(self, array: ArrayRecord) -> set[str]:
        """Find the indices that were cancelled before their array came to them, which made jobs of them."""
        if array.started == array.size:
            return set()
        listed = self.client.list_jobs(job_set_id=array.job_set_id, state=State.CANCELLED, brief=True)
        indices = (each.id.partition(".") for each in listed)
        return {
            f"{number}.{index}"
            for number, _, index in indices
            if number == array.id
            and index.isdecimal()
            and (array.index_ranges.position_of(int(index)) or 0) >= array.started
        }

    def _unmade(self, array: ArrayRecord, known: Container[str] | None) -> list[JobRow]:
        """Make one row for an array's indices that are not jobs yet, or so new that the list lacks them."""
        ended = array.succeeded + array.failed + array.cancelled
        ahead = self._cancelled_ahead(array)
        unmade = array.index_ranges.from_position(array.started) if array.started < array.size else ()
        indices = [each for each in unmade if f"{array.id}.{each}" not in ahead]
        if known is not None and not array.state.is_final and not ended:
            indices[:0] = (
                each
                for each in islice(array.index_ranges, array.started)
                if f"{array.id}.{each}" not in known
            )
        return [JobRow(self, array, indices)] if indices else []


def _with_pending_as_one(rows: Iterable[JobRow]) -> list[JobRow]:
    """Put those of each array's jobs that have not begun in one row, as Slurm does."""
    kept, pending = [], defaultdict[str, list[JobRow]](list)
    for row in rows:
        if row.index and row.state == "PENDING" and not row.attempts:
            pending[row.job_id.partition(".")[0]].append(row)
        else:
            kept.append(row)
    for alike in pending.values():
        kept.append(
            alike[0].of_indices(sorted({index for row in alike for index in row.indices or [int(row.index)]}))
        )
    return kept


def in_parallel(read: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
        try:
            return list(threads.map(read, items))
        finally:
            threads.shutdown(cancel_futures=True)
