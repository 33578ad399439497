"""The waiting jobs, kept in order step by step.

A line holds the asks of one queue and shape, and is parked whole when that shape does not fit. A lane
is one job set's part of a line. Each level shows the next only the rank of its first ask.
"""

import heapq
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto

from sortedcontainers import SortedList

from mulligan.engine.scheduling.histogram import PriorityHistogram
from mulligan.engine.scheduling.indexed_heap import Order, Place
from mulligan.engine.scheduling.queues import Queue, Rank
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import Amounts


class Obstacle(Enum):
    ROOM = auto()
    LIMIT = auto()
    # Only a change of nodes or configuration can help.
    FLEET = auto()


@dataclass(slots=True, eq=False)
class JobSet:
    queue: Queue
    name: str
    # The top priority by which its lanes are ranked. See `Backlog.rerank`.
    ranked_as: float
    waiting: int = 0
    priorities: PriorityHistogram = field(default_factory=PriorityHistogram)
    lanes: dict["Line", "Lane"] = field(default_factory=dict)
    backoff_deadline: float | None = None


@dataclass(slots=True, eq=False)
class Line:
    queue: Queue
    asked: Shape
    key: Hashable
    # As asked, but for memory that has been learned.
    shape: Shape
    total: Amounts
    # When it last placed a job, or began.
    moved_at: float
    lanes: dict[JobSet, "Lane"] = field(default_factory=dict)
    ready: SortedList[Rank] = field(default_factory=SortedList)
    rank: Rank | None = None
    obstacle: Obstacle | None = None


@dataclass(slots=True, eq=False)
class Lane:
    job_set: JobSet
    line: Line
    order: Order = field(default_factory=Order)
    rank: Rank | None = None


@dataclass(slots=True, eq=False)
class Waiter:
    job: str
    priority: float
    age: int
    lane: Lane
    place: Place

    @property
    def rank(self) -> Rank:
        return self.lane.job_set.ranked_as, self.priority, self.age, self.job


class Backlog:
    def __init__(self) -> None:
        self.waiters: dict[str, Waiter] = {}
        self.lines: dict[Hashable, Line] = {}
        self.job_sets: dict[tuple[str, str], JobSet] = {}
        self.parked: dict[Line, None] = {}
        # Lines that failed to place and have not placed since, even if they are no longer parked.
        self.stalled: dict[Line, None] = {}
        self._outdated: dict[JobSet, None] = {}
        self._lone: dict[Queue, JobSet] = {}
        self._may_back_off: dict[JobSet, None] = {}
        self._deadlines: list[tuple[float, str, str]] = []

    def line(self, queue: Queue, shape: Shape, now: float) -> Line:
        key = (queue.name, shape.key)
        if key not in self.lines:
            self.lines[key] = Line(queue, shape, key, shape, shape.total, now)
        return self.lines[key]

    def add(self, job: str, line: Line, set_name: str, priority: float, age: int) -> None:
        queue = line.queue
        if not (job_set := self.job_sets.get((queue.name, set_name))):
            job_set = self.job_sets[queue.name, set_name] = JobSet(queue, set_name, priority)
            if lone := self._lone.pop(queue, None):
                self._outdated[lone] = None
        if not (lane := job_set.lanes.get(line)):
            lane = job_set.lanes[line] = line.lanes[job_set] = Lane(job_set, line)
        self.waiters[job] = Waiter(job, priority, age, lane, lane.order.add((priority, age, job)))
        self._count(lane, None, priority)
        if queue.backoff[0]:
            self._may_back_off[job_set] = None

    def reprioritize(self, waiter: Waiter, priority: float) -> None:
        old, waiter.priority = waiter.priority, priority
        waiter.lane.order.change(waiter.place, (priority, waiter.age, waiter.job))
        self._count(waiter.lane, old, priority)

    def remove(self, job: str) -> None:
        waiter = self.waiters.pop(job)
        lane = waiter.lane
        job_set, line = lane.job_set, lane.line
        lane.order.remove(waiter.place)
        self._count(lane, waiter.priority, None)
        if not lane.order:
            del job_set.lanes[line], line.lanes[job_set]
        if not line.lanes:
            del self.lines[line.key]
            self.parked.pop(line, None)
            self.stalled.pop(line, None)
        if not job_set.lanes:
            del self.job_sets[job_set.queue.name, job_set.name]
            self._may_back_off.pop(job_set, None)
            self._outdated.pop(job_set, None)
            self._lone.pop(job_set.queue, None)

    def rerank(self) -> int:
        """Ranks one job set whose top has changed. Returns the work that took, or 0 if none was left.

        It waits until the order is needed. For a set with no rival in its queue, it never is.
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
        return len(job_set.lanes)

    def first_of(self, line: Line) -> Waiter:
        """The line's first ask, even if its job set is in backoff."""
        if line.ready:
            return self.waiters[line.ready[0][-1]]
        return min(
            (self.waiters[lane.order.first[-1]] for lane in line.lanes.values()), key=lambda each: each.rank
        )

    def park(self, line: Line, obstacle: Obstacle) -> None:
        line.obstacle = obstacle
        self.parked[line] = self.stalled[line] = None
        self._rank_line(line)

    def wake(self, line: Line) -> None:
        line.obstacle = None
        del self.parked[line]
        self._rank_line(line)

    def review_backoffs(self, queues: Collection[Queue]) -> None:
        """Their properties have changed, so their job sets are judged anew."""
        for job_set in self.job_sets.values():
            if job_set.queue in queues:
                self._end_backoff(job_set)

    def begin_backoffs(self, now: float) -> None:
        """Called when a pass has placed all it can, so every job that still waits has failed to place."""
        for job_set in self._may_back_off:
            threshold, delay = job_set.queue.backoff
            if 0 < threshold <= job_set.waiting and job_set.backoff_deadline is None:
                self.back_off(job_set, now + delay)
        self._may_back_off.clear()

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

    def _count(self, lane: Lane, old: float | None, new: float | None) -> None:
        job_set = lane.job_set
        if change := (new is not None) - (old is not None):
            job_set.waiting += change
            for queue in job_set.queue.path:
                queue.waiting += change
        top = job_set.priorities.top
        if job_set.priorities.move(old, new):
            job_set.queue.move_top(top, job_set.priorities.top)
            self._outdated[job_set] = None
        self._rank_lane(lane)

    def _rank_set(self, job_set: JobSet) -> None:
        for lane in job_set.lanes.values():
            self._rank_lane(lane)

    def _rank_lane(self, lane: Lane) -> None:
        rank = None
        if lane.order and lane.job_set.backoff_deadline is None:
            rank = (lane.job_set.ranked_as, *lane.order.first)
        if rank != lane.rank:
            if lane.rank:
                lane.line.ready.remove(lane.rank)
            if rank:
                lane.line.ready.add(rank)
            lane.rank = rank
            self._rank_line(lane.line)

    def _rank_line(self, line: Line) -> None:
        rank = line.ready[0] if line.ready and not line.obstacle else None
        if rank != line.rank:
            line.queue.move_rank(line.rank, rank)
            line.rank = rank
