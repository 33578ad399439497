"""Carries out the instructions that come from `after`, for a job or an array."""

from mulligan.activities.control.job import JobActivities
from mulligan.engine.job.dependencies import CheckPredecessors, NotifyFollowers, PredecessorEnded
from mulligan.engine.pages.job import predecessors_label
from mulligan.engine.words import count
from mulligan.workflows.common import call


async def check_predecessors(instruction: CheckPredecessors) -> list[PredecessorEnded]:
    return await call(JobActivities.find_ended, instruction.jobs, predecessors_label(len(instruction.jobs)))


async def notify_followers(instruction: NotifyFollowers) -> None:
    summary = f"tell {count(len(instruction.followers), 'waiting job')}"
    await call(JobActivities.tell_followers, instruction, summary)
