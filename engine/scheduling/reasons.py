"""Why a job waits. Each reason is JSON that users read, so its kind and fields are permanent."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.model import Model, Moment, Number, moment, timestamp
from mulligan.engine.scheduling.backlog import Line, Obstacle, Waiter
from mulligan.engine.scheduling.fit import Question, copies, judge, mismatch
from mulligan.engine.scheduling.node_set import Node
from mulligan.engine.scheduling.queues import WHOLE_FLEET
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.spec.quantities import describe_amount, format_amount
from mulligan.engine.words import count


class NeverFits(Model):
    kind: Literal["never-fits"] = "never-fits"
    detail: str

    def words(self) -> str:
        return self.detail


class InBackoff(Model):
    kind: Literal["backoff"] = "backoff"
    job_set_id: str
    until: Moment

    def words(self) -> str:
        return (
            f"Too many jobs of set {self.job_set_id} failed to place, "
            f"so the set is skipped until {timestamp(self.until)}."
        )


class OverLimit(Model):
    kind: Literal["queue-limit"] = "queue-limit"
    queue: str
    resource: str
    limit: str
    used: str
    held: str
    needed: str

    def words(self) -> str:
        held = "" if self.held == "0" else f", with {self.held} more held for another job"
        return (
            f"Queue {self.queue} uses {self.used} of its limit of {self.limit} {self.resource}{held}, "
            f"and the job needs {self.needed}."
        )


class NoRoom(Model):
    kind: Literal["no-room"] = "no-room"
    nodes: int
    # By cause, as the end of the sentence "The node ...". A node may have several.
    causes: dict[str, int]

    def words(self) -> str:
        causes = "; ".join(f"{number} of {self.nodes} {cause}" for cause, number in self.causes.items())
        return f"The nodes have no room for it: {causes}."


class Behind(Model):
    kind: Literal["behind"] = "behind"
    queue: str
    jobs: int
    first: str

    def words(self) -> str:
        return f"It is behind {count(self.jobs, 'job')} in queue {self.queue}. The first is {self.first}."


class OverShare(Model):
    kind: Literal["fair-share"] = "fair-share"
    queue: str
    share: Number
    other_queue: str
    other_share: Number

    def words(self) -> str:
        return (
            f"Queue {self.other_queue} goes first: it uses {self.other_share:.0%} of the fleet and "
            f"{self.queue} uses {self.share:.0%}, which is more for its weight."
        )


class Reserved(Model):
    kind: Literal["reserved"] = "reserved"
    nodes: tuple[str, ...]

    def words(self) -> str:
        return f"Room is being held for it on {', '.join(self.nodes)}."


Reason = Annotated[
    NeverFits | InBackoff | OverLimit | NoRoom | Behind | OverShare | Reserved, Field(discriminator="kind")
]


def reasons_for(job: str, scheduler: Scheduler) -> list[Reason]:
    """It changes nothing, not even a cache: a query is not replayed."""
    if not (waiter := scheduler.backlog.waiters.get(job)):
        return []
    line, job_set = waiter.lane.line, waiter.lane.job_set
    verdict = judge(Question(queue=line.queue.name, shape=line.shape), scheduler.view())
    if verdict.message:
        return [NeverFits(detail=verdict.message)]
    reasons: list[Reason] = []
    if job_set.backoff_deadline is not None:
        reasons.append(InBackoff(job_set_id=job_set.name, until=moment(job_set.backoff_deadline)))
    reasons += _limits(waiter, scheduler)
    reasons += _room(waiter, scheduler)
    reservation = scheduler.reservations.get(line)
    if reservation and reservation.waiter is waiter:
        return [*reasons, Reserved(nodes=tuple(node.name for node in reservation.nodes))]
    return [*reasons, *_behind(waiter, scheduler), *_over_share(line, scheduler)]


def _limits(waiter: Waiter, scheduler: Scheduler) -> Iterator[OverLimit]:
    line = waiter.lane.line
    own = scheduler.reservations.get(line)
    own_hold = own.held_in_queue if own and own.waiter is waiter else {}
    for queue, resource in line.queue.short_of(line.total):
        used, held = queue.used.get(resource, 0), queue.held.get(resource, 0) - own_hold.get(resource, 0)
        if used + held + line.total[resource] > queue.limit[resource]:
            yield OverLimit(
                queue=queue.name,
                resource=resource,
                limit=format_amount(resource, queue.limit[resource]),
                used=format_amount(resource, used),
                held=format_amount(resource, held),
                needed=format_amount(resource, line.total[resource]),
            )


def _room(waiter: Waiter, scheduler: Scheduler) -> Iterator[NoRoom]:
    line = waiter.lane.line
    nodes = [node for node in scheduler.fleet.nodes.values() if node.spec]
    avoid = scheduler.prospects.known.get(line) or line.shape.avoid
    causes: Counter[str] = Counter()
    places = 0
    for node in nodes:
        if unfit := _unfit(node, line, avoid):
            causes[unfit] += 1
            continue
        free, holder = dict(node.free), None
        for reservation in scheduler.reservations.values():
            if node in reservation.nodes and reservation.held_on_nodes:
                if reservation.waiter is not waiter:
                    holder = reservation.waiter.job
                    continue
                for resource, amount in reservation.held_on_nodes.items():
                    free[resource] += amount * reservation.nodes[node]
        places += (fitting := copies(line.shape.resources, free))
        if fitting:
            causes[f"has room for only {fitting} of its {line.shape.replicas} replicas"] += 1
        elif holder:
            causes[f"is held for {holder}"] += 1
        else:
            short = (each for each, need in line.shape.resources.items() if need > max(free.get(each, 0), 0))
            causes.update(f"lacks {describe_amount(each, line.shape.resources[each])} free" for each in short)
    if places < line.shape.replicas:
        yield NoRoom(nodes=len(nodes), causes=dict(causes.most_common(8)))


def _unfit(node: Node, line: Line, avoid: tuple[str, ...]) -> str | None:
    assert node.spec
    if node.away_since is not None:
        return "is away"
    if node.cordoned or node.spec.closed:
        return "is cordoned"
    if node.name in avoid:
        return (
            "was already tried"
            if node.name in line.shape.avoid + line.shape.rather_avoid
            else "is in quarantine"
        )
    return mismatch(line.shape, node.spec)


def _behind(waiter: Waiter, scheduler: Scheduler) -> Iterator[Behind]:
    queue, rank = waiter.lane.line.queue, waiter.rank
    lanes = [
        lane
        for line in scheduler.backlog.lines.values()
        if line.queue is queue
        for lane in line.lanes.values()
        if lane.rank and lane.rank < rank
    ]
    if lanes:
        ahead = sum(
            len(lane.order)
            if lane.job_set.ranked_as != rank[0]
            else sum(entry < rank[1:] for entry in lane.order)
            for lane in lanes
        )
        yield Behind(queue=queue.name, jobs=ahead, first=min(lane.rank for lane in lanes if lane.rank)[-1])


def _over_share(line: Line, scheduler: Scheduler) -> Iterator[OverShare]:
    tree = scheduler.queues
    able = (
        each
        for each in scheduler.backlog.lines.values()
        if each.ready and each.obstacle in (None, Obstacle.ROOM)
    )
    contending = dict.fromkeys(queue for each in (line, *able) for queue in each.queue.path)
    for queue in reversed(line.queue.path):
        rivals = (each for each in contending if each.parent is queue.parent)
        first = min(rivals, key=lambda each: (tree.measure_share(each) * each.factor, each is not queue))
        if first is not queue:
            yield OverShare(
                queue=queue.name,
                share=round(tree.measure_share(queue) / WHOLE_FLEET, 4),
                other_queue=first.name,
                other_share=round(tree.measure_share(first) / WHOLE_FLEET, 4),
            )
            return
