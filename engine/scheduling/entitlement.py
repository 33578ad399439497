"""Whether one queue may take room from another, by their fair shares."""

from collections import defaultdict

from mulligan.engine.scheduling.queues import WHOLE_FLEET, Queue, QueueTree, add_to
from mulligan.engine.spec.quantities import Amounts

_WEIGHT_SCALE = 10**21


class Entitlements:
    """The queues' shares during one search, with the preemptions that are under way counted as done."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._pending: dict[Queue, Amounts] = defaultdict(dict)
        self._shares: dict[Queue, int] = {}
        self._fair_shares: dict[Queue, int] = {tree.root: WHOLE_FLEET}
        self._active_children: dict[Queue | None, list[Queue]] = defaultdict(list)
        for queue in (*tree.branches.values(), *tree.leaves.values()):
            if queue.running or queue.waiting:
                self._active_children[queue.parent].append(queue)

    def expect(self, leaf: Queue, amounts: Amounts, times: int) -> None:
        for queue in leaf.path:
            add_to(self._pending[queue], amounts, times)
            self._shares.pop(queue, None)

    def may_take(self, taker: Queue, giver: Queue, preemptible_demand: Amounts | None = None) -> bool:
        """Whether a leaf may preempt another, judged where they fork. A preemptible one gives its demand."""
        pairs = zip(reversed(taker.path), reversed(giver.path), strict=False)
        mine, theirs = next(pair for pair in pairs if pair[0] is not pair[1])
        if self._share(theirs) <= self._fair_share(theirs) or self._share(mine) >= self._fair_share(mine):
            return False
        # A job that could be preempted in its turn must leave things more even, so no two take turns.
        return (
            not preemptible_demand
            or self._share(mine, preemptible_demand) * mine.factor < self._share(theirs) * theirs.factor
        )

    def _share(self, queue: Queue, more: Amounts | None = None) -> int:
        if not more and queue in self._shares:
            return self._shares[queue]
        used = dict(queue.used)
        add_to(used, self._pending[queue])
        add_to(used, more or {})
        share = self._tree.share_of(used)
        return share if more else self._shares.setdefault(queue, share)

    def _fair_share(self, queue: Queue) -> int:
        if queue not in self._fair_shares:
            assert queue.parent
            self._divide(queue.parent)
        return self._fair_shares[queue]

    def _divide(self, parent: Queue) -> None:
        """Divide a queue's share by weight. What a child with no waiting job leaves goes to the others."""
        left = max(self._fair_share(parent), self._share(parent))
        weights = {queue: _WEIGHT_SCALE // queue.factor for queue in self._active_children[parent]}
        total = sum(weights.values())
        for queue in sorted(weights, key=lambda each: self._share(each) * each.factor):
            part = self._fair_shares[queue] = left * weights[queue] // total
            if not queue.waiting and self._share(queue) < part:
                left, total = left - self._share(queue), total - weights.pop(queue)
        self._fair_shares |= {queue: left * weight // total for queue, weight in weights.items()}
