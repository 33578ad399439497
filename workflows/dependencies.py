"""Carries out the instructions that come from `after`, for a job or an array."""

from collections.abc import Mapping
from typing import Any

from temporalio import workflow

from mulligan.activities.control.job import JobActivities
from mulligan.engine import names
from mulligan.engine.job.dependencies import (
    CheckPredecessors,
    Dependencies,
    NotifyFollowers,
    PredecessorEnded,
)
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.pages.job import predecessors_label
from mulligan.engine.words import count
from mulligan.workflows.common import call


async def check_predecessors(instruction: CheckPredecessors) -> list[PredecessorEnded]:
    return await call(JobActivities.find_ended, instruction.jobs, predecessors_label(len(instruction.jobs)))


async def notify_followers(instruction: NotifyFollowers) -> None:
    summary = f"tell {count(len(instruction.followers), 'waiting job')}"
    await call(JobActivities.tell_followers, instruction, summary)


def restore_later_followers(dependencies: Dependencies) -> None:
    """Read the later followers from the memo, where `retry` also finds them once the job has ended."""
    dependencies.add_followers(workflow.memo_value(names.FOLLOWERS_MEMO, ()))


def add_followers(dependencies: Dependencies, followers: list[str]) -> None:
    if workflow.patched(names.ADDS_FOLLOWERS_PATCH) and dependencies.add_followers(followers):
        workflow.upsert_memo({names.FOLLOWERS_MEMO: dependencies.later_followers})


def memo_to_carry(dependencies: Dependencies, envelope: Envelope) -> Mapping[str, Any] | None:
    """Return the next run's memo. With None, it gets the memo that this run began with."""
    if envelope.new_inputs and (digest := envelope.spec.inputs_digest):
        return {**workflow.memo(), names.INPUTS_MEMO: digest}
    return workflow.memo() if dependencies.later_followers else None
