"""Which of the jobs that a failure cancelled `retry` brings back, and in what order."""

from collections.abc import Container, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from mulligan.engine.job.envelope import Envelope


class RevivalPlan(NamedTuple):
    # A job looks its predecessors up as it starts, so it must find their new runs: stage after stage.
    stages: list[list[str]]
    # Each job that stays cancelled, with a predecessor that will not succeed.
    blocked: dict[str, str]


def plan_revival(cancelled: Mapping[str, Envelope], may_succeed: Container[str]) -> RevivalPlan:
    """Order the jobs to revive. `may_succeed` has the succeeded, unfinished and retried predecessors."""
    plan, revived = RevivalPlan([], {}), set[str]()
    order = TopologicalSorter(
        {
            job: [each for each in envelope.predecessors if each in cancelled]
            for job, envelope in cancelled.items()
        }
    )
    order.prepare()
    while ready := order.get_ready():
        for job in ready:
            optional = cancelled[job].optional_predecessors
            needed = (each for each in cancelled[job].predecessors if each not in optional)
            if hopeless := [each for each in needed if each not in revived and each not in may_succeed]:
                plan.blocked[job] = hopeless[0]
        if stage := [job for job in ready if job not in plan.blocked]:
            plan.stages.append(stage)
            revived.update(stage)
        order.done(*ready)
    return plan
