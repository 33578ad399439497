"""Failures by cause, each with the command that runs its jobs again."""

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mulligan.cli.render.progress import states_in
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import with_members
from mulligan.client.internal.jobs.selection import Selection
from mulligan.engine import names
from mulligan.engine.job.dependencies import RESUMABLE
from mulligan.engine.job.machine import UNSCHEDULABLE
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.reports import job_text
from mulligan.engine.reports.failure_groups import FailureGroup, failure_groups
from mulligan.engine.retry.plan import Decision
from mulligan.engine.spec.categories import OOM, TIMEOUT
from mulligan.engine.words import count

_MOST_IDS = 3
_ADVICE = {
    OOM: "A rerun gets more memory, by default double. Add --memory SIZE to choose.",
    TIMEOUT: "A rerun gets more time, by default double. Add --time-limit TIME to choose.",
    UNSCHEDULABLE: "First add a node that suits it. If memory is what it lacks, add --memory SIZE instead.",
}
_CANNOT_GROW = "It could not be given more memory. First add a larger node, or raise its queue's limit."


class FailureReport(NamedTuple):
    groups: list[FailureGroup]
    # How many jobs failed, which may be more than the groups hold.
    failed: int
    # Jobs that were cancelled because they waited for one that did not succeed, or were held.
    stranded: int
    # The arguments that name all the failed jobs, and no other job that has failed.
    scope: list[str]
    pool: str

    @classmethod
    async def of(
        cls, jobs: JobClient, records: Sequence[Record], since: float | None = None
    ) -> "FailureReport":
        members = await with_members(jobs, records)
        earlier = {each.id for each in members if since and _failed_before(each, since)}
        groups = failure_groups([each for each in members if each.id not in earlier])
        failed = [job for group in groups for job in group.jobs]
        return cls(
            groups,
            sum(states_in(each)[State.FAILED] for each in records) - len(earlier),
            sum(map(_returning, records)),
            await _scope(jobs, records, failed),
            jobs.pool.name,
        )

    def command(self, group: FailureGroup | None = None) -> str:
        """Return the command that reruns one group, or with no group all of them."""
        words = self.scope
        if group and len(self.groups) > 1:
            if len(group.jobs) <= _MOST_IDS:
                words = [each.id for each in group.jobs]
            elif group.cause.is_whole_category:
                words = [*words, "--category", str(group.cause.category)]
            else:
                words = [*words, "--like", group.jobs[0].id]
        is_default = self.pool == (os.environ.get("MULLIGAN_POOL") or names.DEFAULT_POOL)
        return shlex.join(["mulligan", "retry", *words, *([] if is_default else ["--pool", self.pool])])

    def lines(self, most_groups: int | None = None) -> list[str]:
        if not self.groups:
            return [
                f"{count(self.failed, 'job')} failed. Temporal no longer has, or does not yet list, a record."
            ]
        lines = [f"{count(self.failed, 'job')} failed, of {count(len(self.groups), 'cause')}."]
        if (read := sum(len(each.jobs) for each in self.groups)) < self.failed:
            lines[0] += f" These are {read} of them."
        for group in self.groups[:most_groups]:
            lines += self._lines_of(group)
        if left_out := len(self.groups) - len(self.groups[:most_groups]):
            lines.append(f"`mulligan failures` lists the {count(left_out, 'other cause')}.")
        if len(self.groups) > 1:
            lines.append(f"To rerun all: {self.command()}")
        if self.stranded:
            lines.append(f"That also brings back the {count(self.stranded, 'job')} that had been waiting.")
        return lines

    def as_json(self) -> dict[str, object]:
        return {"failures": [self._json_of(each) for each in self.groups]}

    def _lines_of(self, group: FailureGroup) -> list[str]:
        example = group.jobs[0]
        shared = [f"ran on node {group.node}"] if group.node else []
        if group.params:
            shared.append(f"have {_words(example, group.params)}")
        return [
            f"{count(len(group.jobs), 'job')}: {group.description}",
            f"    Example: {example.id}"
            + (f" ({_words(example, example.params)})" if example.params else ""),
            *([f"    All of them {' and '.join(shared)}."] if shared else []),
            *([f"    {advice}"] if (advice := _advice_for(group)) else []),
            f"    Rerun:   {self.command(group)}",
        ]

    def _json_of(self, group: FailureGroup) -> dict[str, object]:
        last = job_text.deciding_attempt(example := group.jobs[0])
        return {
            "count": len(group.jobs),
            "description": group.description,
            "category": last and last.category,
            "subcategory": last and last.subcategory,
            "exitCode": last and last.exit_code,
            "error": last and last.error,
            "example": example.id,
            "jobs": [each.id for each in group.jobs],
            "node": group.node,
            "params": group.params,
            "retry": self.command(group),
        }


def _failed_before(job: JobRecord, since: float) -> bool:
    last = job_text.deciding_attempt(job)
    return bool(last and last.finished_at and last.finished_at.timestamp() < since)


def _returning(record: Record) -> int:
    if isinstance(record, ArrayRecord) and record.resumable:
        return record.resumable
    return states_in(record)[State.CANCELLED] if record.reason in RESUMABLE else 0


def _advice_for(group: FailureGroup) -> str | None:
    if all(each.reason == Decision.FAIL_MEMORY_UNSCHEDULABLE for each in group.jobs):
        return _CANNOT_GROW
    return _ADVICE.get(group.cause.category or group.jobs[0].reason or "")


def _words(job: JobRecord, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={job.params_as_typed[name]}" for name in names)


async def _scope(jobs: JobClient, records: Sequence[Record], failed: list[JobRecord]) -> list[str]:
    """Name the failed jobs briefly: by their arrays, or by their set if it has no earlier run's failures."""
    ours = {each.id for each in failed}
    arrays = {each.id for each in records if not isinstance(each, JobRecord)}
    ids = list(
        dict.fromkeys(
            array if (array := each.id.rpartition(".")[0]) in arrays else each.id for each in failed
        )
    )
    if len(ids) > _MOST_IDS and len(sets := {each.job_set_id for each in failed}) == 1:
        listed = jobs.search.listings(Selection(job_set=(job_set := sets.pop()), state=State.FAILED))
        if all([each.id in ours or each.id in arrays async for each in listed]):
            return ["--set", job_set]
    return ids
