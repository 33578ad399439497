"""The scripted nodes' memory. An attempt that may grow has its node look whenever something may change."""

from temporalio import activity
from temporalio.client import Client

from mulligan.activities.temporal import rpc
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.model import Model
from mulligan.engine.pool.messages import MemoryUse
from mulligan.engine.retry.failure import Ending
from mulligan.engine.simulation.ramped_node import Ramp, RampedAttempt, RampedNode

LOOK_ACTIVITY, FORGET_ACTIVITY = "scripted_look", "scripted_forget"
LOOK_AGAIN_SIGNAL = "scripted_look_again"


class Seen(Model):
    """An attempt as its node saw it. It has ended if there is no next look."""

    next_look: float | None = None
    # Set if it had to give way.
    ending: Ending | None = None
    peak: int = 0
    paused_seconds: float = 0


class ScriptedMemory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.nodes: dict[str, RampedNode] = {}
        self._ended: dict[AttemptId, Seen] = {}

    def start(self, request: AttemptRequest, ramp: Ramp, seconds: float, now: float) -> None:
        """Record an attempt's start on its node, which never hands one back."""
        self._look(node := self.nodes[request.node], now)
        within_ceiling = [(at, min(use, request.memory_ceiling)) for at, use in ramp]
        node.start(request, within_ceiling, seconds, now, may_overbook=True)

    @activity.defn(name=LOOK_ACTIVITY)
    async def look(self, request: AttemptRequest, now: float) -> Seen:
        self._look(node := self.nodes[request.node], now)
        seen = self._ended.get(request.id, Seen())
        if ran := node.attempts.get(request.id):
            # Only a paused attempt depends on what its neighbours do.
            is_paused = node.room.holdings[request.id].is_paused
            seen = _seen(ran).but(next_look=node.next_look(None if is_paused else request.id))
        if peaks := node.reports_due():
            await rpc.tell_pool(self._client, request.pool, [MemoryUse(peaks=tuple(peaks))])
        return seen

    @activity.defn(name=FORGET_ACTIVITY)
    async def forget(self, request: AttemptRequest, now: float) -> Seen:
        ran = (node := self.nodes[request.node]).remove(request.id, now)
        for paused in node.room.paused:
            await rpc.if_open(self._client.get_workflow_handle(paused.job).signal(LOOK_AGAIN_SIGNAL, paused))
        return _seen(ran) if ran else Seen()

    def _look(self, node: RampedNode, now: float) -> None:
        for ran, ending in node.look(now):
            if ran.request.growth:
                self._ended[ran.request.id] = _seen(ran).but(
                    ending=None if ending is Ending.EXITED else ending
                )


def _seen(ran: RampedAttempt) -> Seen:
    return Seen(peak=ran.peak, paused_seconds=round(ran.paused_seconds, 3))
