"""The pool as operators see it. This is JSON that users read, so a field here is permanent."""

from typing import Literal

from mulligan.engine.model import Model, Moment, Number, moment
from mulligan.engine.scheduling.fleet import Node
from mulligan.engine.scheduling.queues import WHOLE_FLEET, add_to
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.spec.node import Taint
from mulligan.engine.spec.quantities import Amounts
from mulligan.engine.spec.resources import format_resources

MOST_JOB_SETS_LISTED = 5_000


class NodeStatus(Model):
    name: str
    state: Literal["Ready", "Cordoned", "Away"]
    resources: dict[str, str]
    used: dict[str, str]
    jobs: int
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    away_since: Moment | None


class QueueStatus(Model):
    name: str
    waiting: int
    running: int
    used: dict[str, str]
    dominant_share: Number
    top_priority: Number | None


class JobSetStatus(Model):
    queue: str
    job_set_id: str
    waiting: int
    running: int
    top_priority: Number | None = None
    backoff_deadline: Moment | None = None


def node_statuses(scheduler: Scheduler) -> list[NodeStatus]:
    return [_node_status(node, scheduler) for _, node in sorted(scheduler.fleet.nodes.items()) if node.spec]


def _node_status(node: Node, scheduler: Scheduler) -> NodeStatus:
    assert node.spec
    used: Amounts = dict.fromkeys(node.spec.resources, 0)
    for job, replicas in node.jobs.items():
        add_to(used, scheduler.bookings[job].resources, replicas)
    return NodeStatus(
        name=node.name,
        state="Away" if node.away_since is not None else "Cordoned" if node.cordoned else "Ready",
        resources=format_resources(node.spec.resources),
        used=format_resources(used),
        jobs=len(node.jobs),
        labels=node.spec.labels,
        taints=node.spec.taints,
        away_since=None if node.away_since is None else moment(node.away_since),
    )


def queue_statuses(scheduler: Scheduler) -> list[QueueStatus]:
    return [
        QueueStatus(
            name=name,
            waiting=queue.waiting,
            running=queue.running,
            used=format_resources({resource: amount for resource, amount in queue.used.items() if amount}),
            dominant_share=round(scheduler.queues.measure_share(queue) / WHOLE_FLEET, 4),
            top_priority=queue.tops.top,
        )
        for name, queue in sorted(scheduler.queues.branches.items())
    ]


def job_set_statuses(scheduler: Scheduler) -> list[JobSetStatus]:
    waiting, running = scheduler.backlog.job_sets, scheduler.running_by_set
    statuses = []
    for key in sorted({*waiting, *running})[:MOST_JOB_SETS_LISTED]:
        status = JobSetStatus(queue=key[0], job_set_id=key[1], waiting=0, running=running.get(key, 0))
        if job_set := waiting.get(key):
            deadline = job_set.backoff_deadline
            status = status.but(
                waiting=job_set.waiting,
                top_priority=job_set.priorities.top,
                backoff_deadline=None if deadline is None else moment(deadline),
            )
        statuses.append(status)
    return statuses
