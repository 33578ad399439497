"""The scripted nodes' part in elastic memory. An attempt has its node look whenever its own use changes."""

from temporalio import activity
from temporalio.client import Client

from mulligan.activities.temporal import rpc
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, StopRequest
from mulligan.engine.pool.messages import MemoryUse
from mulligan.engine.simulation.ramped_node import Ramp, RampedAttempt, RampedNode

LOOK_ACTIVITY, FORGET_ACTIVITY = "scripted_look", "scripted_forget"
GIVE_WAY_SIGNAL = "scripted_give_way"


class ScriptedMemory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.nodes: dict[str, RampedNode] = {}
        self._ends_at: dict[AttemptId, float] = {}

    def start(self, request: AttemptRequest, ramp: Ramp, now: float, ends_at: float) -> None:
        """Record an attempt's start on its node. A pack keeps what it was booked."""
        if request.pack:
            request = request.but(resources=request.booked, elastic=None)
        self._node(request.node, now).attempts[request.id] = RampedAttempt(request, ramp, now)
        self._ends_at[request.id] = ends_at

    @activity.defn(name=LOOK_ACTIVITY)
    async def look(self, request: AttemptRequest, now: float) -> None:
        node = self._node(request.node, now)
        victims = node.victims(now)
        for victim in victims:
            del node.attempts[victim]
        marks = node.marks_due(now)
        for victim, ending in victims.items():
            job = self._client.get_workflow_handle(victim.job)
            await rpc.if_open(job.signal(GIVE_WAY_SIGNAL, StopRequest(id=victim, ending=ending)))
        if marks:
            await rpc.tell_pool(self._client, request.pool, [MemoryUse(marks=tuple(marks))])

    @activity.defn(name=FORGET_ACTIVITY)
    async def forget(self, request: AttemptRequest) -> None:
        self.nodes[request.node].attempts.pop(request.id, None)

    def _node(self, name: str, now: float) -> RampedNode:
        node = self.nodes[name]
        for ended in [each for each in node.attempts if self._ends_at[each] <= now]:
            del node.attempts[ended]
        return node
