"""A cluster's agent: it keeps each of the cluster's nodes in the pool, as a node of its own."""

import asyncio
import hashlib
import logging
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import replace
from typing import NoReturn

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.checkup import CheckupActivities
from mulligan.activities.node.cleanup import keep_cleaning
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.inside import InsideActivities
from mulligan.activities.node.kubernetes.api import Api
from mulligan.activities.node.kubernetes.cache import keep_sampling
from mulligan.activities.node.kubernetes.credentials import open_connection
from mulligan.activities.node.kubernetes.options import ClusterOptions
from mulligan.activities.node.kubernetes.runner import ClusterPods, PodRunner
from mulligan.activities.node.logs import LogActivities
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import background, restart_on_failure, task_group
from mulligan.engine import names
from mulligan.engine.attempt.inside import InsideAnswer, InsideQuery
from mulligan.engine.attempt.messages import AttemptRequest, Outcome, StopRequest
from mulligan.engine.attempt.node_calls import given_up_without_proof
from mulligan.engine.attempt.node_queries import LogChunk, LogRequest
from mulligan.engine.attempt.pack import PackCheck, PackProgress
from mulligan.engine.errors import MulliganError
from mulligan.engine.pods.nodes import is_ready, name_in_pool, offer_of
from mulligan.engine.spec.node import InCluster, NodeSpec, Runtime
from mulligan.worker.control_worker import running
from mulligan.worker.membership import ClusterMembership, ClusterNodeSession
from mulligan.worker.node_agent import call_worker, claiming

_TICK = 0.5
# Each change of a node costs a workflow. In between, the cluster's scheduler guards the room.
_BETWEEN_OFFERS = 3.0
# The cluster's nodes are away once its API server has been away for this long.
_PATIENCE = 30.0
# A grant may still be on its way to a node that has gone.
_LINGER = 60.0
_MOST_CPU_SHARE = 0.05

log = logging.getLogger(__name__)


class ClusterCalls:
    """Takes the calls for all of a cluster's nodes from one task queue, and passes each to its node."""

    def __init__(self, setup: NodeSetup, pods: ClusterPods) -> None:
        self._setup, self._pods = setup, pods
        # The nodes, by their names in the pool. A node is dropped only once it has no attempts.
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

    @activity.defn(name=names.CHECK_PACK_ACTIVITY)
    async def check_pack(self, check: PackCheck) -> PackProgress | None:
        return await self.nodes[check.node][1].check_pack(check) if check.node in self.nodes else None

    @activity.defn(name=names.READ_LOG_ACTIVITY)
    async def read_log(self, request: LogRequest) -> LogChunk:
        """Read a log from the cluster's own folder, where logs outlast their node."""
        setup = self.nodes[request.node][0] if request.node in self.nodes else self._setup
        return await LogActivities(setup).read(request)

    @activity.defn(name=names.LOOK_INSIDE_ACTIVITY)
    async def look_inside(self, query: InsideQuery) -> InsideAnswer:
        setup = self.nodes[query.node][0] if query.node in self.nodes else self._setup
        return await InsideActivities(setup, lambda: self._pods.cache.our_pods).look(query)


class ClusterNode:
    """One node of a cluster, which takes calls for as long as it has attempts, in the pool or not."""

    def __init__(self, cluster: ClusterMembership, setup: NodeSetup, runner: PodRunner) -> None:
        self._cluster, self._client, self.setup = cluster, cluster.client, setup
        self._session = ClusterNodeSession(cluster, setup.spec.name, setup.address)
        self.attempts = AttemptActivities(cluster.client, setup, cluster.agent, runner, cluster.on_lease)
        # What the node offers the pool, or None while it should be away.
        self.offer: NodeSpec | None = None
        self.is_selected = False
        self.has_name = False
        # Set once the node has joined, or found that it cannot.
        self.has_tried = asyncio.Event()

    async def serve(self) -> None:
        """Serve the node until it has gone and has nothing left to report."""
        # The nodes of a cluster have their logs in one place, which their agent cleans up once for all.
        own_folder = replace(self.setup, dirs=NodeDirs(self.setup.dirs.root))
        async with self._cluster.calls:
            await self.attempts.recover()
        async with background(
            restart_on_failure("Stopping orphaned attempts", self.attempts.stop_orphans),
            restart_on_failure("Reporting memory", self.attempts.room.keep_reporting),
            restart_on_failure("Cleaning up", lambda: keep_cleaning(self._client, own_folder)),
        ):
            with closing(self.attempts):
                await self._follow_offers()
        shutil.rmtree(self.setup.dirs.root, ignore_errors=True)

    async def _follow_offers(self) -> None:
        needed_at, last_error = time.monotonic(), None
        while time.monotonic() - needed_at < _LINGER:
            if self.is_selected or self._session.is_joined or not self.attempts.is_idle:
                needed_at = time.monotonic()
            try:
                if not self.has_name:
                    await self._session.check_name()
                    self.has_name = True
                pause = _BETWEEN_OFFERS if await self._session.follow(self.offer) else _TICK
            except (MulliganError, RPCError) as error:
                if str(error) != last_error:
                    log.warning("Node %s cannot join yet: %s", self.setup.spec.name, error)
                self.has_name, last_error, pause = False, str(error), _BETWEEN_OFFERS
            if self._session.is_joined or not (self.offer and self.has_name):
                self.has_tried.set()
            await asyncio.sleep(pause)


class ClusterAgent:
    def __init__(
        self,
        membership: ClusterMembership,
        setup: NodeSetup,
        pods: ClusterPods,
        prefix: str | None,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.membership, self._setup, self._prefix, self._tasks = membership, setup, prefix, tasks
        self.pods, self.calls = pods, ClusterCalls(setup, pods)
        # The nodes, by their names in the cluster.
        self._nodes: dict[str, ClusterNode] = {}

    def our_nodes(self) -> set[str]:
        return {node for node, cluster_node in self._nodes.items() if cluster_node.has_name}

    async def join(self) -> int:
        """Join the pool, and return the number of nodes that did."""
        await self.membership.join()
        for cluster_node in (cluster_nodes := list(self._nodes.values())):
            await cluster_node.has_tried.wait()
        return sum(bool(cluster_node.has_name and cluster_node.offer) for cluster_node in cluster_nodes)

    def begin(self) -> None:
        """Take up the nodes, also any that went while no agent ran, which may have attempts to report."""
        for folder in self.pods.dirs_of("any").root.parent.glob("*"):
            self._node(folder.name)
        self._review()

    async def keep_reviewing(self) -> NoReturn:
        cache, seen, cost = self.pods.cache, None, 0.0
        while True:
            await asyncio.sleep(max(_TICK, cost / _MOST_CPU_SHARE))
            if (state := (cache.revision, cache.seconds_out_of_touch > _PATIENCE, len(self._nodes))) != seen:
                seen, began = state, time.monotonic()
                self._review()
                cost = time.monotonic() - began

    def _review(self) -> None:
        cache = self.pods.cache
        selected, foreign_pods = cache.selected_nodes, cache.foreign_pods
        for node in selected.keys() | self._nodes.keys():
            cluster_node = self._node(node)
            cluster_node.is_selected = node in selected
            is_there = (
                node in selected and is_ready(selected[node]) and cache.seconds_out_of_touch <= _PATIENCE
            )
            cluster_node.offer = (
                offer_of(selected[node], foreign_pods[node], self._base(node)) if is_there else None
            )

    def _base(self, node: str) -> NodeSpec:
        return self._setup.spec.but(name=name_in_pool(self._prefix, node))

    def _node(self, node: str) -> ClusterNode:
        if node not in self._nodes:
            setup = replace(self._setup, spec=self._base(node), address=node, dirs=self.pods.dirs_of(node))
            self._nodes[node] = ClusterNode(self.membership, setup, PodRunner(self.pods, node))
            self.calls.nodes[setup.spec.name] = setup, self._nodes[node].attempts
            self._tasks.create_task(self._serve(node))
        return self._nodes[node]

    async def _serve(self, node: str) -> None:
        await self._nodes[node].serve()
        del self.calls.nodes[self._nodes.pop(node).setup.spec.name]


@asynccontextmanager
async def cluster_agent(
    client: Client, setup: NodeSetup, options: ClusterOptions
) -> AsyncIterator[ClusterAgent]:
    """Run a cluster's agent until cancelled. That deletes no pod: the next agent attaches to them."""
    http, namespaces = open_connection(options)
    options, root = replace(options, namespaces=namespaces), setup.dirs.root
    cluster = InCluster(
        name=setup.spec.name,
        namespaces=namespaces,
        privileges=tuple(sorted(options.allowed)),
        can_use_store=bool(options.store_image),
    )
    setup = replace(setup, spec=setup.spec.but(runtime=Runtime.POD, cluster=cluster))
    async with http:
        await (api := Api(http)).check_access(
            namespaces, options.selector, reads_metrics=options.samples_memory
        )
        root.mkdir(0o700, parents=True, exist_ok=True)
        with claiming(root, f"cluster {setup.spec.name}") as identity:
            pods = ClusterPods(
                client,
                api,
                setup,
                options,
                owner=await _owner(client, setup.pool, options.prefix),
                agent=identity,
            )
            membership = ClusterMembership(client, setup.pool, names.cluster_agent(identity))
            async with aclosing(pods), task_group() as tasks:
                for informer in pods.cache.informers:
                    tasks.create_task(informer.keep_current())
                for informer in pods.cache.informers:
                    await informer.has_listed.wait()
                await pods.find_resizable()
                pods.resume()
                agent = ClusterAgent(membership, setup, pods, options.prefix, tasks)
                agent.begin()
                worker = call_worker(
                    client,
                    names.cluster_task_queue(setup.pool, membership.agent),
                    [
                        agent.calls.run,
                        agent.calls.stop,
                        agent.calls.check_pack,
                        agent.calls.read_log,
                        agent.calls.look_inside,
                        membership.keep_alive,
                        CheckupActivities(setup).check,
                    ],
                )
                async with running(
                    [worker],
                    membership.keep_checking_members(),
                    agent.keep_reviewing(),
                    *([keep_sampling(api, pods.cache)] if options.samples_memory else []),
                    pods.collect_orphans(agent.our_nodes),
                    restart_on_failure("Cleaning up", lambda: keep_cleaning(client, setup)),
                ):
                    try:
                        yield agent
                    finally:
                        await membership.leave()


async def _owner(client: Client, pool: str, prefix: str | None) -> str:
    """Derive an owner's id. Agents of one owner never share a node, as they would want one name for it."""
    namespace = await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )
    return hashlib.sha256(f"{namespace.namespace_info.id}/{pool}/{prefix or ''}".encode()).hexdigest()[:20]
