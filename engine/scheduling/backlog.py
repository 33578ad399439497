"""The waiting jobs, kept in order step by step.

A shape group holds the asks of one queue and shape, and is parked whole when that shape does not fit. A job
set group is one job set's part of it. Each level shows the next only the rank of its first ask.
"""

import heapq
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from sortedcontainers import SortedList

from mulligan.engine.scheduling.indexed_heap import HeapSlot, IndexedHeap
from mulligan.engine.scheduling.queues import PriorityHistogram, Queue, Rank
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import Amounts


class BlockedReason(Enum):
    ROOM = auto()
    LIMIT = auto()
    # Only a change of nodes or configuration can help.
    FLEET = auto()


@dataclass(slots=True, eq=False)
class JobSet:
    queue: Queue
    name: str
    # The top priority by which its job set groups are ranked. See `Backlog.rerank`.
    ranked_as: float
    waiting: int = 0
    priorities: PriorityHistogram = field(default_factory=PriorityHistogram)
    set_groups: dict["ShapeGroup", "JobSetGroup"] = field(default_factory=dict)
    backoff_deadline: float | None = None

    @property
    def backoff_warning(self) -> str:
        threshold, delay = self.queue.backoff
        return (
            f"Job set {self.name} of queue {self.queue.name} backs off for {format_duration(delay)}, "
            f"because at least {threshold} of its jobs found no node."
        )


@dataclass(slots=True, eq=False)
class ShapeGroup:
    queue: Queue
    asked: Shape
    key: Hashable
    # The shape as asked, but for memory that has been learned.
    shape: Shape
    total: Amounts
    # When the group last placed a job, or began.
    moved_at: float
    set_groups: dict[JobSet, "JobSetGroup"] = field(default_factory=dict)
    ready: SortedList[Rank] = field(default_factory=SortedList)
    rank: Rank | None = None
    blocked_by: BlockedReason | None = None
    # When victims were last sought for the group.
    searched_at: float = 0


@dataclass(slots=True, eq=False)
class JobSetGroup:
    job_set: JobSet
    group: ShapeGroup
    heap: IndexedHeap = field(default_factory=IndexedHeap)
    rank: Rank | None = None


@dataclass(slots=True, eq=False)
class WaitingJob:
    job: str
    priority: float
    age: int
    set_group: JobSetGroup
    place: HeapSlot
    since: float
    # Jobs that have been stopped for it.
    preempted: tuple[str, ...] = ()

    @property
    def rank(self) -> Rank:
        return self.set_group.job_set.ranked_as, self.priority, self.age, self.job


class Backlog:
    def __init__(self) -> None:
        self.waiters: dict[str, WaitingJob] = {}
        self.groups: dict[Hashable, ShapeGroup] = {}
        self.job_sets: dict[tuple[str, str], JobSet] = {}
        self.parked: dict[ShapeGroup, None] = {}
        # Groups that failed to place and have not placed since, even if they are no longer parked.
        self.stalled: dict[ShapeGroup, None] = {}
        self._outdated: dict[JobSet, None] = {}
        self._lone: dict[Queue, JobSet] = {}
        self._may_back_off: dict[JobSet, None] = {}
        # Groups whose jobs did not count towards a backoff. Their sets are judged again once they would.
        self._over_limit: dict[ShapeGroup, None] = {}
        self._deadlines: list[tuple[float, str, str]] = []

    def group(self, queue: Queue, shape: Shape, now: float) -> ShapeGroup:
        key = (queue.name, shape.key)
        if key not in self.groups:
            self.groups[key] = ShapeGroup(queue, shape, key, shape, shape.total, now)
        return self.groups[key]

    def add(self, job: str, group: ShapeGroup, set_name: str, priority: float, age: int, now: float) -> None:
        queue = group.queue
        if not (job_set := self.job_sets.get((queue.name, set_name))):
            job_set = self.job_sets[queue.name, set_name] = JobSet(queue, set_name, priority)
            if lone := self._lone.pop(queue, None):
                self._outdated[lone] = None
        if not (set_group := job_set.set_groups.get(group)):
            set_group = job_set.set_groups[group] = group.set_groups[job_set] = JobSetGroup(job_set, group)
        self.waiters[job] = WaitingJob(
            job, priority, age, set_group, set_group.heap.add((priority, age, job)), now
        )
        self._count(set_group, None, priority)
        if queue.backoff[0]:
            self._may_back_off[job_set] = None

    def reprioritize(self, waiter: WaitingJob, priority: float) -> None:
        old, waiter.priority = waiter.priority, priority
        waiter.set_group.heap.change(waiter.place, (priority, waiter.age, waiter.job))
        self._count(waiter.set_group, old, priority)

    def remove(self, job: str) -> None:
        waiter = self.waiters.pop(job)
        set_group = waiter.set_group
        job_set, group = set_group.job_set, set_group.group
        set_group.heap.remove(waiter.place)
        self._count(set_group, waiter.priority, None)
        if not set_group.heap:
            del job_set.set_groups[group], group.set_groups[job_set]
        if not group.set_groups:
            del self.groups[group.key]
            self.parked.pop(group, None)
            self.stalled.pop(group, None)
            self._over_limit.pop(group, None)
        if not job_set.set_groups:
            del self.job_sets[job_set.queue.name, job_set.name]
            self._may_back_off.pop(job_set, None)
            self._outdated.pop(job_set, None)
            self._lone.pop(job_set.queue, None)

    def rerank(self) -> int:
        """Rank one job set whose top has changed. Return the work that took, or 0 if none was left.

        Ranking waits until the order is needed. For a set with no rival in its queue, it never is.
        """
        if not self._outdated:
            return 0
        job_set, _ = self._outdated.popitem()
        top, tops = job_set.priorities.top, job_set.queue.tops.counts
        if top is None or top == job_set.ranked_as:
            return 1
        if tops == {top: 1}:
            self._lone[job_set.queue] = job_set
            return 1
        job_set.ranked_as = top
        self._rank_set(job_set)
        return len(job_set.set_groups)

    def first_of(self, group: ShapeGroup) -> WaitingJob:
        """Return the group's first ask, even if its job set is in backoff."""
        if group.ready:
            return self.waiters[group.ready[0][-1]]
        return min(
            (self.waiters[set_group.heap.first[-1]] for set_group in group.set_groups.values()),
            key=lambda each: each.rank,
        )

    def park(self, group: ShapeGroup, blocked_by: BlockedReason) -> None:
        group.blocked_by = blocked_by
        self.parked[group] = self.stalled[group] = None
        self._rank_group(group)

    def wake(self, group: ShapeGroup) -> None:
        group.blocked_by = None
        del self.parked[group]
        self._rank_group(group)

    def review_backoffs(self, queues: Collection[Queue]) -> None:
        """End the backoffs in queues whose properties have changed, so their job sets are judged anew."""
        for job_set in self.job_sets.values():
            if job_set.queue in queues:
                self._end_backoff(job_set)

    def begin_backoffs(self, now: float, is_over_limit: Callable[[ShapeGroup], bool]) -> list[JobSet]:
        """Back off the sets in which too many jobs found no node, and return them.

        Call it when a pass has placed all it can, so that each waiting job lacks a node or is over a limit.
        """
        for group in [each for each in self._over_limit if not is_over_limit(each)]:
            del self._over_limit[group]
            self._may_back_off |= dict.fromkeys(group.set_groups)
        backed_off = []
        for job_set in self._may_back_off:
            threshold, delay = job_set.queue.backoff
            if 0 < threshold <= job_set.waiting and job_set.backoff_deadline is None:
                held = dict.fromkeys(filter(is_over_limit, job_set.set_groups))
                self._over_limit |= held
                if threshold <= job_set.waiting - sum(len(job_set.set_groups[each].heap) for each in held):
                    self.back_off(job_set, now + delay)
                    backed_off.append(job_set)
        self._may_back_off.clear()
        return backed_off

    def back_off(self, job_set: JobSet, deadline: float) -> None:
        job_set.backoff_deadline = deadline
        heapq.heappush(self._deadlines, (deadline, job_set.queue.name, job_set.name))
        self._rank_set(job_set)

    def end_backoffs(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, queue, name = heapq.heappop(self._deadlines)
            if (job_set := self.job_sets.get((queue, name))) and job_set.backoff_deadline == deadline:
                self._end_backoff(job_set)

    def _end_backoff(self, job_set: JobSet) -> None:
        job_set.backoff_deadline = None
        self._may_back_off[job_set] = None
        self._rank_set(job_set)

    @property
    def next_deadline(self) -> float | None:
        return self._deadlines[0][0] if self._deadlines else None

    def _count(self, set_group: JobSetGroup, old: float | None, new: float | None) -> None:
        job_set = set_group.job_set
        if change := (new is not None) - (old is not None):
            job_set.waiting += change
            for queue in job_set.queue.path:
                queue.waiting += change
        top = job_set.priorities.top
        if job_set.priorities.move(old, new):
            job_set.queue.move_top(top, job_set.priorities.top)
            self._outdated[job_set] = None
        self._rank_set_group(set_group)

    def _rank_set(self, job_set: JobSet) -> None:
        for set_group in job_set.set_groups.values():
            self._rank_set_group(set_group)

    def _rank_set_group(self, set_group: JobSetGroup) -> None:
        rank = None
        if set_group.heap and set_group.job_set.backoff_deadline is None:
            rank = (set_group.job_set.ranked_as, *set_group.heap.first)
        if rank != set_group.rank:
            if set_group.rank:
                set_group.group.ready.remove(set_group.rank)
            if rank:
                set_group.group.ready.add(rank)
            set_group.rank = rank
            self._rank_group(set_group.group)

    def _rank_group(self, group: ShapeGroup) -> None:
        rank = group.ready[0] if group.ready and not group.blocked_by else None
        if rank != group.rank:
            group.queue.move_rank(group.rank, rank)
            group.rank = rank
