"""A job as Slurm's commands list it. It reads its record and spec only if a column needs them."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Protocol

from mulligan.adapters.slurm.host_lists import compress_numbers, expand_counts, expand_hosts
from mulligan.adapters.slurm.job_ids import own_number, slurm_id
from mulligan.adapters.slurm.script.placement import partition_of
from mulligan.adapters.slurm.shown_job import ShownJob
from mulligan.adapters.slurm.times import UNLIMITED
from mulligan.client import (
    ArrayRecord,
    Attempt,
    InputError,
    JobRecord,
    Listing,
    SpecDetails,
    State,
    this_person,
)
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.default_template import NEXTFLOW_PREFIX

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
_STATES = {State.RUNNING: "RUNNING", State.SUCCEEDED: "COMPLETED", State.CANCELLED: "CANCELLED"}
_FAILURES = {"oom": "OUT_OF_MEMORY", "timeout": "TIMEOUT", "internal": "NODE_FAIL"}
_REASONS = {"FAILED": "NonZeroExitCode", "OUT_OF_MEMORY": "OutOfMemory", "TIMEOUT": "TimeLimit"}


def states_in(text: str) -> set[str]:
    by_word = {word: {state} for state, code in STATE_CODES.items() for word in (state, code)}
    by_word |= {"ALL": set(STATE_CODES)} | {word: set() for word in _NEVER_HERE.split()}
    if unknown := [word for word in text.upper().split(",") if word not in by_word]:
        raise InputError(f"Invalid job state specified: {unknown[0]}. Use all, or {', '.join(STATE_CODES)}.")
    return {state for word in text.upper().split(",") for state in by_word[word]}


def own_user() -> str:
    return user_of(this_person()) or ""


class JobReader(Protocol):
    def record(self, job_id: str) -> JobRecord | ArrayRecord | None: ...
    def spec(self, job_id: str) -> SpecDetails | None: ...
    def closed_at(self, job: JobRecord | ArrayRecord) -> float: ...


class JobRow:
    """A job, or those of an array's jobs that have not begun."""

    def __init__(
        self, rows: JobReader, job: Listing | JobRecord | ArrayRecord, indices: Sequence[int] = ()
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
    def expected_start(self) -> float | None:
        spec = self.spec if self.reason == "BeginTime" and not self.attempts else None
        return _seconds(spec.not_before) if spec else self.started_at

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
            started_at=self.expected_start,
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
