"""The pool as operators see it. This is JSON that users read, so a field here is permanent.

Each list comes in the order of `cursor_of`, from after the given cursor.
"""

import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pydantic import Field

from mulligan.engine.learning.quarantine import NodeHealth
from mulligan.engine.learning.savings import SavingsInHours
from mulligan.engine.learning.template import NO_INDEX, Template
from mulligan.engine.model import Model, Moment, Number, json_bytes, moment
from mulligan.engine.pilots.status import GroupView
from mulligan.engine.scheduling.growing_bookings import ElasticTotals
from mulligan.engine.scheduling.queues import WHOLE_FLEET, add_to
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.node import NodeSpec, Runtime, Taint
from mulligan.engine.spec.quantities import DISK, MEMORY, Amounts, describe_memory, is_size, parse_memory
from mulligan.engine.spec.resources import format_resources
from mulligan.engine.words import shortened

if TYPE_CHECKING:
    from mulligan.engine.learning.learned_state import LearnedState
    from mulligan.engine.scheduling.node_set import Node
    from mulligan.engine.scheduling.scheduler import Scheduler

MOST_JOB_SETS_LISTED = 5_000
_MOST_PAUSED_LISTED = 20
_PAGE_BYTES = 400_000


NodeState = Literal["Ready", "Cordoned", "Quarantined", "Unhealthy", "Away"]


class NodeStatus(Model):
    name: str
    state: NodeState
    reason: str | None
    quarantined_until: Moment | None
    resources: dict[str, str]
    used: dict[str, str]
    jobs: int
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    away_since: Moment | None
    runtime: Runtime = Runtime.PROCESS
    cluster: str | None = None
    elastic: ElasticTotals | None = None
    # The first few jobs that are paused until it has memory for them.
    paused: tuple[str, ...] = ()
    # When a node with a walltime stops its jobs.
    ends_at: Annotated[Moment | None, Field(exclude_if=operator.not_)] = None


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


class TemplateStatus(Model):
    queue: str
    template: str
    attempts: int
    successes: int
    failures: int
    mean_run_seconds: Number | None
    last_finished_at: Moment
    last_state: str | None
    retries_in_a_row: int
    # The times of failures, by index. Jobs outside arrays are under "".
    failure_times: dict[str, list[Moment]]
    cooldown_until: Moment | None
    requested_bytes: int
    learned_bytes: int | None
    peak_bytes: list[int]
    # Whether the template's latest attempt was elastic.
    was_elastic: bool = False
    # None until an attempt has ended under a release that compares with the request.
    savings: SavingsInHours | None = None


def template_statuses(learned: "LearnedState", now: float, after: str = "") -> Iterator[TemplateStatus]:
    return (
        _template_status(template, now) for key, template in sorted(learned.templates.items()) if key > after
    )


def _template_status(template: Template, now: float) -> TemplateStatus:
    until = template.cooling_until(now)
    return TemplateStatus(
        queue=template.queue,
        template=template.name,
        attempts=template.attempts,
        successes=template.successes,
        failures=template.failures,
        mean_run_seconds=template.mean_seconds,
        last_finished_at=moment(template.last_finish),
        last_state=template.last_result,
        retries_in_a_row=template.retries_in_a_row,
        failure_times={
            "" if index == NO_INDEX else str(index): list(map(moment, times))
            for index, times in template.failure_times.items()
        },
        cooldown_until=moment(until) if until else None,
        requested_bytes=template.request,
        learned_bytes=template.size(template.request, Sizing(template=template.name))
        if template.samples
        else None,
        peak_bytes=[sample.peak for sample in template.samples],
        was_elastic=template.was_elastic,
        savings=template.savings.in_hours() if template.savings else None,
    )


def node_statuses(scheduler: "Scheduler", learned: "LearnedState", after: str = "") -> Iterator[NodeStatus]:
    return (
        _node_status(node, scheduler, learned)
        for node in _nodes_after(scheduler, after)
        if node.name not in scheduler.fleet.groups
    )


def node_specs(scheduler: "Scheduler", labels: Collection[str], after: str = "") -> Iterator[NodeSpec]:
    """Yield the nodes' specs with only the labels that a probe needs, since all may take megabytes."""
    for node in _nodes_after(scheduler, after):
        assert node.spec
        yield node.spec.but(labels={key: value for key, value in node.spec.labels.items() if key in labels})


def jobs_on(scheduler: "Scheduler", name: str, after: str = "") -> Iterator[str]:
    node = scheduler.fleet.nodes.get(name)
    return (job for job in sorted(node.jobs if node else ()) if job > after)


def _nodes_after(scheduler: "Scheduler", after: str) -> Iterator["Node"]:
    return (node for name, node in sorted(scheduler.fleet.nodes.items()) if node.spec and name > after)


def state_of(node: "Node", learned: "LearnedState") -> NodeState:
    assert node.spec
    if node.away_since is not None:
        return "Away"
    if node.spec.unhealthy:
        return "Unhealthy"
    if node.cordoned or node.spec.closed:
        return "Cordoned"
    return "Quarantined" if (health := learned.health.nodes.get(node.name)) and health.until else "Ready"


def _node_status(node: "Node", scheduler: "Scheduler", learned: "LearnedState") -> NodeStatus:
    assert node.spec
    used: Amounts = dict.fromkeys(node.spec.resources, 0)
    elastic = ElasticTotals()
    for job in node.jobs:
        add_to(used, scheduler.bookings[job].resources_on(node.name))
        elastic = elastic.plus(scheduler.bookings[job], node=node.name)
    paused = (job for job in node.jobs if scheduler.bookings[job].paused_on(node.name))
    node_health = learned.health.nodes.get(node.name) or NodeHealth()
    return NodeStatus(
        name=node.name,
        state=state_of(node, learned),
        reason=node.spec.unhealthy or (node_health.reason if node_health.until else node.spec.closed),
        quarantined_until=moment(node_health.until) if node_health.until else None,
        resources=format_resources(node.spec.offered),
        used=format_resources(used),
        jobs=len(node.jobs),
        labels=node.spec.labels,
        taints=node.spec.taints,
        away_since=None if node.away_since is None else moment(node.away_since),
        runtime=node.spec.runtime,
        cluster=node.spec.cluster.name if node.spec.cluster else None,
        elastic=elastic if elastic.replicas else None,
        paused=tuple(islice(paused, _MOST_PAUSED_LISTED)) if node.paused_placements else (),
        ends_at=moment(node.spec.lifetime.drains_at) if node.spec.lifetime else None,
    )


def shown(resource: str, written: str) -> str:
    is_in_bytes = resource in (MEMORY, DISK) and is_size(resource, parse_memory(written))
    return describe_memory(parse_memory(written)) if is_in_bytes else written


def in_use(node: NodeStatus, resource: str) -> str:
    return f"{shown(resource, node.used[resource])}/{shown(resource, node.resources[resource])}"


def describe_elastic(totals: ElasticTotals) -> str:
    sizes = map(describe_memory, (totals.booked_bytes, totals.used_bytes, totals.limit_bytes))
    return "{} booked, {} used, {} of limits".format(*sizes)


def describe_paused(node: NodeStatus) -> str:
    return f"{shortened(', '.join(node.paused), 200)} paused for memory"


def elastic_status(scheduler: "Scheduler", job: str) -> ElasticTotals:
    booking = scheduler.bookings.get(job)
    return ElasticTotals().plus(booking) if booking else ElasticTotals()


def queue_statuses(scheduler: "Scheduler", after: str = "") -> Iterator[QueueStatus]:
    return (
        QueueStatus(
            name=name,
            waiting=queue.waiting,
            running=queue.running,
            used=format_resources({resource: amount for resource, amount in queue.used.items() if amount}),
            dominant_share=round(scheduler.queues.measure_share(queue) / WHOLE_FLEET, 4),
            top_priority=queue.tops.top,
        )
        for name, queue in sorted(scheduler.queues.branches.items())
        if name > after
    )


def job_set_statuses(scheduler: "Scheduler", after: str = "") -> Iterator[JobSetStatus]:
    waiting, running = scheduler.backlog.job_sets, scheduler.running_by_set
    for key in sorted({*waiting, *running})[:MOST_JOB_SETS_LISTED]:
        if " ".join(key) <= after:
            continue
        status = JobSetStatus(queue=key[0], job_set_id=key[1], waiting=0, running=running.get(key, 0))
        if job_set := waiting.get(key):
            deadline = job_set.backoff_deadline
            status = status.but(
                waiting=job_set.waiting,
                top_priority=job_set.priorities.top,
                backoff_deadline=None if deadline is None else moment(deadline),
            )
        yield status


Listed = NodeStatus | NodeSpec | QueueStatus | JobSetStatus | TemplateStatus | GroupView | str
L = TypeVar("L", bound=Listed)


def page_of(items: Iterable[L]) -> list[L]:
    """Take one payload of a list. A reader asks for more for as long as a page is full."""
    page: list[L] = []
    size = 0
    for item in items:
        page.append(item)
        size += json_bytes(item)
        if size >= _PAGE_BYTES:
            break
    return page


def next_cursor(page: Sequence[Listed]) -> str | None:
    """Return the cursor of the next page, or None after the last page."""
    return cursor_of(page[-1]) if sum(map(json_bytes, page)) >= _PAGE_BYTES else None


def cursor_of(item: Listed) -> str:
    """Return an item's sort key. A queue's name has no space, and nothing in it sorts before one."""
    match item:
        case str():
            return item
        case JobSetStatus():
            return f"{item.queue} {item.job_set_id}"
        case TemplateStatus():
            return f"{item.queue} {item.template}"
    return item.name


def jobs_in_set(scheduler: "Scheduler", queue: str | None, job_set: str) -> Iterator[str]:
    """Yield a set's jobs that run or wait."""
    for booking in scheduler.bookings.values():
        if booking.job_set == job_set and queue in (None, booking.queue):
            yield booking.job
    for (its_queue, name), waiting in scheduler.backlog.job_sets.items():
        if name == job_set and queue in (None, its_queue):
            yield from (job for group in waiting.set_groups.values() for _, _, job in group.heap)
