"""A cluster's agent: it keeps each of the cluster's nodes in the pool, as a node of its own."""

import asyncio
import hashlib
import logging
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import NoReturn

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.node.cleanup import keep_cleaning
from mulligan.activities.node.kubernetes.api import Api
from mulligan.activities.node.kubernetes.credentials import open_connection
from mulligan.activities.node.kubernetes.options import ClusterOptions
from mulligan.activities.node.kubernetes.runner import ClusterPods, PodRunner
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import logging_failures, restart_on_failure
from mulligan.engine.errors import InputError
from mulligan.engine.pods.nodes import is_ready, name_in_pool, offer_of
from mulligan.engine.spec.node import NodeSpec
from mulligan.worker.node_agent import Agent, activity_worker, claiming

_TICK = 0.5
# Each change of a node costs a workflow. In between, the cluster's scheduler guards the room.
_BETWEEN_OFFERS = 3.0
# Its nodes are away once the API server has been for this long.
_PATIENCE = 30.0
# A grant may still be on its way to a node that has gone.
_LINGER = 60.0
_LEAVE_SECONDS = 5.0
_MOST_CPU_SHARE = 0.05

log = logging.getLogger(__name__)


class ClusterNode:
    """One node. It takes calls for as long as it has attempts, in the pool or not."""

    def __init__(self, client: Client, setup: NodeSetup, identity: str, runner: PodRunner) -> None:
        self._client, self._setup, self._identity, self._runner = client, setup, identity, runner
        # None while it should be away.
        self.offer: NodeSpec | None = None
        self.is_selected = False
        self.has_name = False
        # It has joined, or found that it cannot.
        self.has_tried = asyncio.Event()
        self._membership_task: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        """Until the node has gone and has nothing left to report."""
        last_error = None
        while True:
            try:
                async with activity_worker(self._client, self._setup, self._identity, self._runner) as agent:
                    self.has_name = True
                    try:
                        await self._follow_offers(agent)
                    finally:
                        self.has_name = False
                        await self._leave(agent)
                shutil.rmtree(self._setup.dirs.root, ignore_errors=True)
                return
            except (InputError, RPCError) as error:
                if str(error) != last_error:
                    log.warning("Node %s cannot join yet: %s", self._setup.spec.name, error)
                last_error = str(error)
                self.has_tried.set()
                await asyncio.sleep(_BETWEEN_OFFERS)

    async def _follow_offers(self, agent: Agent) -> None:
        needed_at, offered = time.monotonic(), None
        while time.monotonic() - needed_at < _LINGER:
            if self.is_selected or not agent.attempts.is_idle:
                needed_at = time.monotonic()
            if self._membership_task and self._membership_task.done():
                membership_task, self._membership_task = self._membership_task, None
                membership_task.result()
            pause = _TICK
            if not self.offer:
                await self._leave(agent)
            elif self.offer != offered or not self._membership_task:
                agent.membership.offer(offered := self.offer)
                self._membership_task = self._membership_task or asyncio.create_task(
                    agent.membership.keep_joined()
                )
                await agent.membership.until_joined(self._membership_task)
                pause = _BETWEEN_OFFERS
            self.has_tried.set()
            await asyncio.sleep(pause)

    async def _leave(self, agent: Agent) -> None:
        if self._membership_task:
            agent.membership.leave()
            membership_task, self._membership_task = self._membership_task, None
            with logging_failures(
                f"Node {self._setup.spec.name} did not leave the pool in time", TimeoutError
            ):
                await asyncio.wait_for(membership_task, _LEAVE_SECONDS)


class ClusterAgent:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        identity: str,
        pods: ClusterPods,
        prefix: str | None,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._client, self._setup, self._identity, self._prefix, self._tasks = (
            client,
            setup,
            identity,
            prefix,
            tasks,
        )
        self.pods = pods
        # By the node's name in the cluster.
        self._nodes: dict[str, ClusterNode] = {}

    def our_nodes(self) -> set[str]:
        return {node for node, cluster_node in self._nodes.items() if cluster_node.has_name}

    async def until_joined(self) -> int:
        for cluster_node in (cluster_nodes := list(self._nodes.values())):
            await cluster_node.has_tried.wait()
        return sum(bool(cluster_node.has_name and cluster_node.offer) for cluster_node in cluster_nodes)

    def begin(self) -> None:
        """A node that went while no agent ran may still have attempts to report."""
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
            cluster_node = self._nodes[node] = ClusterNode(
                self._client, setup, self._identity, PodRunner(self.pods, node)
            )
            self._tasks.create_task(cluster_node.serve()).add_done_callback(lambda _: self._nodes.pop(node))
        return self._nodes[node]


@asynccontextmanager
async def cluster_agent(
    client: Client, setup: NodeSetup, options: ClusterOptions
) -> AsyncIterator[ClusterAgent]:
    """It is left by cancellation. That deletes no pod: the next agent attaches to them."""
    http, namespaces = open_connection(options)
    options, root = replace(options, namespaces=namespaces), setup.dirs.root
    async with http:
        await (api := Api(http)).check_access(namespaces, options.selector)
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
            async with aclosing(pods), asyncio.TaskGroup() as tasks:
                for informer in pods.cache.informers:
                    tasks.create_task(informer.keep_current())
                for informer in pods.cache.informers:
                    await informer.has_listed.wait()
                pods.resume()
                agent = ClusterAgent(client, setup, identity, pods, options.prefix, tasks)
                agent.begin()
                for chore in (
                    agent.keep_reviewing(),
                    pods.collect_orphans(agent.our_nodes),
                    restart_on_failure("Cleaning up", lambda: keep_cleaning(client, setup)),
                ):
                    tasks.create_task(chore)
                yield agent


async def _owner(client: Client, pool: str, prefix: str | None) -> str:
    """Agents of one owner never share a node, since they would want one name for it."""
    namespace = await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )
    return hashlib.sha256(f"{namespace.namespace_info.id}/{pool}/{prefix or ''}".encode()).hexdigest()[:20]
