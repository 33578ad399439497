"""Takes the calls for all of a cluster's nodes from one task queue, and passes each to its node."""

from temporalio import activity

from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.logs import LogActivities, LogChunk, LogRequest
from mulligan.activities.node.setup import NodeSetup
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptRequest, Outcome, StopRequest
from mulligan.engine.attempt.node_calls import given_up_without_proof


class ClusterCalls:
    def __init__(self, setup: NodeSetup) -> None:
        self._setup = setup
        # By the node's name in the pool. A node is dropped only once it has no attempts.
        self.nodes: dict[str, tuple[NodeSetup, AttemptActivities]] = {}

    @activity.defn(name=names.RUN_ATTEMPT_ACTIVITY)
    async def run(self, request: AttemptRequest) -> Outcome | None:
        if request.node not in self.nodes:
            was_started = None if request.is_repeat else False
            return given_up_without_proof(request, was_started=was_started, stopped_as=None)
        return await self.nodes[request.node][1].run(request)

    @activity.defn(name=names.STOP_ATTEMPT_ACTIVITY)
    async def stop(self, request: StopRequest) -> None:
        if request.node in self.nodes:
            await self.nodes[request.node][1].stop(request)

    @activity.defn(name=names.READ_LOG_ACTIVITY)
    async def read_log(self, request: LogRequest) -> LogChunk:
        """Logs are in the cluster's own folder, and outlast their node."""
        setup = self.nodes[request.node][0] if request.node in self.nodes else self._setup
        return await LogActivities(setup).read(request)
