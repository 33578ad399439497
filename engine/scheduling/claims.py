"""Room that is held for a job while its victims stop."""

from dataclasses import dataclass, field

from mulligan.engine.scheduling.backlog import WaitingJob
from mulligan.engine.scheduling.node_set import Node, NodeSet
from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.spec.quantities import Amounts


@dataclass(slots=True, eq=False)
class Claim:
    waiter: WaitingJob
    # Replicas per node.
    nodes: dict[Node, int]
    # What is held for each replica. It takes a node's free room below zero until the victims have stopped.
    held: Amounts = field(default_factory=dict)

    def hold(self, fleet: NodeSet) -> None:
        self.held = self.waiter.set_group.group.shape.resources
        self._count(fleet, +1)

    def let_go(self, fleet: NodeSet) -> None:
        self._count(fleet, -1)
        self.held = {}

    def _count(self, fleet: NodeSet, times: int) -> None:
        for queue in self.waiter.set_group.group.queue.path:
            add_to(queue.held, self.held, sum(self.nodes.values()) * times)
        for node, replicas in self.nodes.items():
            fleet.take(node, self.held, replicas * times)
