"""The queue tree: usage, limits and the fair order."""

import heapq
from collections.abc import Iterator, Mapping
from fractions import Fraction

from sortedcontainers import SortedList

from mulligan.engine.spec.config import Config
from mulligan.engine.spec.quantities import MEMORY, Amounts

# Lower goes first: the job set's most urgent priority, then the job's priority, age and id.
Rank = tuple[float, float, int, str]

WHOLE_FLEET = 10**12
_FACTOR_SCALE = 10**6


class PriorityHistogram:
    """Counts by priority. A move takes constant time, or logarithmic if a band opens or the top empties."""

    __slots__ = ("_bands", "counts", "top")

    def __init__(self) -> None:
        self.counts: dict[float, int] = {}
        self.top: float | None = None
        # A heap. A band that has emptied stays in it until it comes to the top, or such bands are many.
        self._bands: list[float] = []

    def move(self, old: float | None, new: float | None) -> bool:
        """Move one count, where None is outside the histogram. Return whether the top changed."""
        counts, bands = self.counts, self._bands
        if new is not None:
            if new not in counts:
                heapq.heappush(bands, new)
            counts[new] = counts.get(new, 0) + 1
        if old is not None:
            counts[old] -= 1
            if not counts[old]:
                del counts[old]
                if len(bands) > 2 * len(counts) + 8:
                    bands[:] = sorted(counts)
                while bands and bands[0] not in counts:
                    heapq.heappop(bands)
        before, self.top = self.top, bands[0] if bands else None
        return self.top != before


def add_to(amounts: Amounts, change: Mapping[str, int], times: int = 1) -> None:
    for resource, amount in change.items():
        amounts[resource] = amounts.get(resource, 0) + amount * times


class Queue:
    """A node of the queue tree. Its own jobs sit in a leaf, which shares with its children at weight 1."""

    def __init__(self, name: str, parent: "Queue | None", *, is_leaf: bool = False) -> None:
        self.name = name
        self.parent = parent
        self.is_leaf = is_leaf
        self.path: list[Queue] = [self, *parent.path] if parent else []
        self.limit: Amounts = {}
        self.factor = _FACTOR_SCALE
        self.used: Amounts = {}
        self.held: Amounts = {}
        self.share: int | None = None
        self.last_turn = 0
        self.waiting = 0
        self.running = 0
        self.tops = PriorityHistogram()
        self.contenders: dict[Queue, None] = {}
        self.ready: SortedList[Rank] = SortedList()
        self.backoff = (0, 0.0)
        self.is_preemptible = False

    def allows_preemption_of(self, own_choice: bool | None) -> bool:
        return self.is_preemptible if own_choice is None else own_choice

    def short_of(
        self, demand: Mapping[str, int], own_hold: Mapping[str, int] | None = None
    ) -> Iterator[tuple["Queue", str]]:
        """Yield each limit, here or above, that the demand would pass. `own_hold` is already held for it."""
        for queue in self.path:
            for resource, limit in queue.limit.items():
                if amount := demand.get(resource):
                    held = queue.held.get(resource, 0) - (own_hold.get(resource, 0) if own_hold else 0)
                    if queue.used.get(resource, 0) + held + amount > limit:
                        yield queue, resource

    def move_top(self, old: float | None, new: float | None) -> None:
        """Record a change in a job set's most urgent priority, up the tree as far as it changes a top."""
        for queue in self.path:
            before = queue.tops.top
            if not queue.tops.move(old, new):
                return
            old, new = before, queue.tops.top

    def move_rank(self, old: Rank | None, new: Rank | None) -> None:
        if old:
            self.ready.remove(old)
        if new:
            self.ready.add(new)
        if old and new:
            return
        for queue in self.path:
            assert queue.parent
            if queue.ready or queue.contenders:
                queue.parent.contenders[queue] = None
            else:
                queue.parent.contenders.pop(queue, None)


class QueueTree:
    def __init__(self, config: Config) -> None:
        self.root = Queue("", None)
        self.branches: dict[str, Queue] = {}
        self.leaves: dict[str, Queue] = {}
        self._config = config
        self._fleet_total: Amounts = {}
        self._turn = 0

    def leaf(self, name: str) -> Queue:
        if name not in self.leaves:
            self.leaves[name] = Queue(name, self.branch(name), is_leaf=True)
            self._read_inherited(self.leaves[name])
        return self.leaves[name]

    def branch(self, name: str) -> Queue:
        if name not in self.branches:
            parent = name.rpartition(".")[0]
            self.branches[name] = Queue(name, self.branch(parent) if parent else self.root)
            self._read_spec(self.branches[name])
        return self.branches[name]

    def configure(self, config: Config) -> None:
        self._config = config
        for queue in self.branches.values():
            self._read_spec(queue)
        for leaf in self.leaves.values():
            self._read_inherited(leaf)

    def _read_inherited(self, leaf: Queue) -> None:
        leaf.backoff = self._config.backoff_of(leaf.name)
        leaf.is_preemptible = any(each.preemptible for each in self._config.declared_lineage(leaf.name))

    def _read_spec(self, queue: Queue) -> None:
        spec = self._config.queues.get(queue.name)
        queue.limit = spec.max_resources if spec else {}
        queue.factor = round(Fraction(spec.priority_factor if spec else 1) * _FACTOR_SCALE)

    def resize(self, fleet_total: Amounts) -> None:
        self._fleet_total = fleet_total
        for queue in (*self.branches.values(), *self.leaves.values()):
            queue.share = None

    def charge(self, leaf: Queue, demand: Amounts, times: int) -> None:
        self._turn += 1
        for queue in leaf.path:
            add_to(queue.used, demand, times)
            queue.running += times
            queue.share = None
            if times > 0:
                queue.last_turn = self._turn

    def charge_memory(self, leaf: Queue, more: int) -> None:
        """Charge more memory for a job that runs on, without counting that as a turn."""
        for queue in leaf.path:
            add_to(queue.used, {MEMORY: more})
            queue.share = None

    def measure_share(self, queue: Queue) -> int:
        return self.share_of(queue.used)

    def share_of(self, amounts: Amounts) -> int:
        """Return the largest share of any resource, in parts of WHOLE_FLEET."""
        total = self._fleet_total
        return max(
            (used * WHOLE_FLEET // total[each] for each, used in amounts.items() if total.get(each)),
            default=0,
        )

    def _fair_order(self, queue: Queue) -> tuple[int, float, int, str]:
        if queue.share is None:
            queue.share = self.measure_share(queue)
        return queue.share * queue.factor, queue.tops.top or 0, queue.last_turn, queue.name

    def fair_path(self, leaf: Queue) -> list[tuple[int, float, int, str]]:
        """Return a key by which leaves sort as the fair order would serve them."""
        return [self._fair_order(queue) for queue in reversed(leaf.path)]

    def next_job(self) -> str | None:
        queue = self.root
        while contenders := queue.contenders:
            queue = next(iter(contenders)) if len(contenders) == 1 else min(contenders, key=self._fair_order)
        return queue.ready[0][-1] if queue.ready else None

    def goes_before(self, one: Queue, other: Queue) -> bool:
        """Whether the first leaf is further below its fair share, where the two part ways."""
        for mine, theirs in zip(reversed(one.path), reversed(other.path), strict=False):
            if mine is not theirs:
                return self._fair_order(mine) < self._fair_order(theirs)
        return False
