"""The running stack: it admits clients, and keeps the pools and nodes that they want."""

import asyncio
import logging
import os
import shutil
import time
from contextlib import AsyncExitStack
from functools import partial

from temporalio.exceptions import TemporalError

from mulligan.activities.control.pool_runs import end_if_abandoned
from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.node.options import NodeOptions, Secret
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trust import Trust
from mulligan.activities.tasks import for_each, logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.key_files import KeyFile
from mulligan.client.internal.pool.stack_files import StackFiles, try_lock
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.spec.node import NodeSpec
from mulligan.worker.control_worker import control_worker
from mulligan.worker.embedded.detach import starters
from mulligan.worker.embedded.hosted_pool import HostedPool
from mulligan.worker.embedded.listener import host_for_others, listening, parse_listen
from mulligan.worker.embedded.server import Server
from mulligan.worker.embedded.stack_client import (
    POLL_INTERVAL,
    AdmissionReply,
    AdmissionRequest,
    ClientFiles,
    clients_of,
    pauses,
)
from mulligan.worker.host import cgroup_parent, with_machine_defaults
from mulligan.worker.pilots.group_agent import GroupSetup
from mulligan.worker.pilots.groups import KnownGroup
from mulligan.worker.pilots.ticket import WayIn, codec_variables
from mulligan.worker.terminated_jobs import TerminatedJobs
from mulligan.worker.webhook_urls import endpoints

DEFAULT_NODE = NodeSpec(name="local")
_CANCEL_SECONDS = 20
_WEBHOOK_SECONDS = 15
# There each look costs a shared file server, and a login node that counts our cpu.
_POLL_INTERVAL_ON_A_CLUSTER = 0.5

log = logging.getLogger("mulligan.stack")


class Stack:
    def __init__(self, files: StackFiles, server: Server, trust: Trust, resources: AsyncExitStack) -> None:
        self._files = files
        self._server = server
        self._trust = trust
        self._resources = resources
        # First, so that it closes after the pilots have made their last reports.
        resources.push_async_callback(self._close_entrance)
        self._cgroup_parent = cgroup_parent(*starters())
        self._pools: dict[str, HostedPool] = {}
        self._requests: dict[str, AdmissionRequest] = {}
        self._admitted: set[str] = set()
        # Open while groups need a way in for their pilots, and no `up` listens.
        self._entrance: AsyncExitStack | None = None
        self._webhooks: dict[str, tuple[WebhookActivities, TerminatedJobs]] = {}
        # The webhooks' URLs, by pool. They outlast their client, since a `run` leaves once its job has ended.
        self._given_urls: dict[str, dict[str, Secret]] = {}

    async def serve(self) -> None:
        """Serve clients until none is left, and return with admission closed."""
        pause = pauses(POLL_INTERVAL * 2)
        while True:
            if self._server.process.poll() is not None:
                raise UnavailableError(f"the Temporal server has stopped. See {self._files.server_log}.")
            clients = clients_of(self._files)
            departed = [client for client in clients if not client.is_present]
            for client in departed:
                await self._handle_departure(client)
            if self._has_groups:
                await self._open_entrance()
            if len(departed) == len(clients) and self._close_admission():
                _remove(departed)
                await self._try_webhooks()
                return
            await self._admit([client for client in clients if client not in departed])
            for name, pool in self._pools.items():
                pool.check_nodes()
                await pool.retire_all_but(await self._keep_nodes(name))
                await pool.close_groups_but(
                    {each.spec.name for request in self._clients_of(name) for each in request.groups}
                )
            if self._has_listener or not self._has_groups:
                await self._close_entrance()
            _remove(departed)
            await asyncio.sleep(_POLL_INTERVAL_ON_A_CLUSTER if self._has_groups else next(pause))

    async def _try_webhooks(self) -> None:
        deadline = time.time() + _WEBHOOK_SECONDS

        async def tell(pool: str) -> None:
            webhooks, terminated = self._webhooks[pool]
            await terminated.look()
            await webhooks.until_all_tried(pool, deadline)

        with logging_failures("Some webhooks will be called at the next start", TimeoutError, TemporalError):
            async with asyncio.timeout(_WEBHOOK_SECONDS):
                await for_each(self._webhooks, tell)

    def _urls_of(self, pool: str) -> dict[str, Secret]:
        """Return a pool's webhook URLs. Those of `up` come before any `run`'s."""
        of_up = next((each.webhooks for each in self._clients_of(pool) if each.command == "up"), {})
        return self._given_urls.get(pool, {}) | of_up

    def _close_admission(self) -> bool:
        """Close admission until this process ends. Return False if a client is present or entering."""
        if (admission_lock := try_lock(self._files.admission_lock)) is None:
            return False
        if any(client.is_present for client in clients_of(self._files)):
            os.close(admission_lock)
            return False
        return True

    async def _handle_departure(self, client: ClientFiles) -> None:
        request = client.read_request()
        if request and request.jobs:
            log.warning("A run ended without its jobs. Cancelling them.")
            await self._pool(request.pool)
            jobs = JobClient(PoolClient(self._server.client, request.pool))
            cancelled = [
                job
                for job, was_open in zip(request.jobs, await jobs.cancel(request.jobs), strict=True)
                if was_open
            ]
            if client.folder.name in self._admitted:
                with logging_failures("The jobs did not stop in time", TimeoutError):
                    async with asyncio.timeout(_CANCEL_SECONDS):
                        await for_each(cancelled, jobs.wait)
        self._requests.pop(client.folder.name, None)
        self._admitted.discard(client.folder.name)

    async def _admit(self, clients: list[ClientFiles]) -> None:
        for client in clients:
            name = client.folder.name
            if name in self._admitted or not (request := client.read_request()):
                continue
            self._requests[name] = request
            try:
                reply = await self._try_to_admit(name, request)
            except InputError as error:
                self._admitted.discard(name)
                reply = AdmissionReply(state="refused", message=str(error))
            write_json(client.reply, reply.model_dump())

    async def _try_to_admit(self, client: str, request: AdmissionRequest) -> AdmissionReply:
        self._given_urls.setdefault(request.pool, {}).update(request.webhooks)
        pool = await self._pool(request.pool)
        kept_up = {
            spec.name
            for each in self._clients_of(request.pool)
            if each.command == "up"
            for spec in self._nodes_of(each)
        }
        for group in request.groups:
            name = group.spec.name
            if name in pool.groups and pool.groups[name].group.written != group.written:
                if any(each.command == "up" for each in self._clients_of(request.pool)):
                    raise InputError(
                        f"`mulligan up` has a different group named {name}. "
                        "Leave this one out, or run `mulligan down` first."
                    )
                return AdmissionReply(
                    state="waiting",
                    message=f"Waiting for another run, which has a different group named {name}.",
                )
        for spec in map(with_machine_defaults, self._nodes_of(request)):
            if spec.name in pool.nodes and pool.nodes[spec.name].spec != spec:
                if spec.name in kept_up:
                    raise InputError(
                        f"`mulligan up` runs a different node named {spec.name}. "
                        "Rename this one, or remove it."
                    )
                return AdmissionReply(
                    state="waiting",
                    message=f"Waiting for another run, which has a different node named {spec.name}.",
                )
        if self._nodes_of(request) and not (request.nodes or pool.nodes):
            await pool.refuse_backlog_of_pilots()
        if not (pool.nodes or pool.groups):
            await self._refuse_stranding(pool, request)
        self._admitted.add(client)
        if new := [each for each in request.groups if each.spec.name not in pool.groups]:
            await self._open_entrance()
            await pool.start_groups([self._group_setup(request, each) for each in new])
        await self._keep_nodes(request.pool)
        await pool.forget_absent()
        return AdmissionReply(state="ready")

    async def _refuse_stranding(self, pool: HostedPool, request: AdmissionRequest) -> None:
        def spec_of(group: KnownGroup) -> NodeSpec:
            return self._group_setup(request, group).spec

        offered = [*map(with_machine_defaults, self._nodes_of(request)), *map(spec_of, request.groups)]
        await pool.refuse_stranding(offered, spec_of)

    @property
    def _has_groups(self) -> bool:
        return any(pool.groups for pool in self._pools.values())

    @property
    def _has_listener(self) -> bool:
        return any(each.listen is not None for each in self._requests.values())

    async def _open_entrance(self) -> None:
        if not (self._entrance or self._has_listener):
            self._entrance = AsyncExitStack()
            await self._entrance.enter_async_context(listening(self._files, self._server.where, None))

    async def _close_entrance(self) -> None:
        if entrance := self._entrance:
            self._entrance = None
            await entrance.aclose()

    def _group_setup(self, request: AdmissionRequest, group: KnownGroup) -> GroupSetup:
        def way_in() -> WayIn:
            if not ((entrance := self._files.read_entrance()) and self._trust.key):
                raise UnavailableError("the stack does not listen yet.")
            key = KeyFile.of(self._trust.key, entrance.access)
            return WayIn(addresses=entrance.addresses, key=key, variables=codec_variables())

        return GroupSetup(
            pool=request.pool,
            group=group,
            home=self._files.home,
            env=request.inheritance.variables(),
            options=request.node_options.but(people_file=None),
            way_in=way_in,
            is_embedded=True,
        )

    def _clients_of(self, pool: str) -> list[AdmissionRequest]:
        return [
            request
            for name, request in self._requests.items()
            if name in self._admitted and request.pool == pool
        ]

    def _nodes_of(self, request: AdmissionRequest) -> tuple[NodeSpec, ...]:
        """Return the nodes for a client. A run that declares none uses those of `up`, or another's groups.

        A client with groups gets none unasked, since this machine is then a cluster's login node.
        """
        has_lender = any(each.command == "up" or each.groups for each in self._clients_of(request.pool))
        borrows = request.groups or (request.command == "run" and has_lender)
        return tuple(
            map(request.node_options.labelled, request.nodes or (() if borrows else (DEFAULT_NODE,)))
        )

    async def _keep_nodes(self, pool: str) -> set[str]:
        hosted = self._pools[pool]
        wanted = {spec.name: spec for request in self._clients_of(pool) for spec in self._nodes_of(request)}
        absent = [
            spec
            for name, spec in wanted.items()
            if name not in hosted.nodes or not hosted.nodes[name].agent.membership.is_wanted
        ]
        for spec in absent:
            await hosted.start(with_machine_defaults(spec))
        # Side by side, or the jobs that only a later one could hold would fail meanwhile.
        await asyncio.gather(
            *(hosted.nodes[spec.name].agent.membership.join() for spec in absent),
            *(each.agent.join() for each in hosted.groups.values() if not each.agent.membership.is_wanted),
        )
        return set(wanted)

    async def _pool(self, name: str) -> HostedPool:
        if name not in self._pools:
            client = self._server.client
            await end_if_abandoned(client, name)
            webhooks = WebhookActivities(client, endpoints(partial(self._urls_of, name)))
            terminated = await self._resources.enter_async_context(control_worker(client, name, webhooks))
            self._webhooks[name] = webhooks, terminated
            pool = self._pools[name] = HostedPool(
                PoolClient(client, name), self._files.home, partial(self._setup, name)
            )
            self._resources.push_async_callback(pool.close)
            await pool.forget_stale_nodes()
        return self._pools[name]

    def _setup(self, pool: str, spec: NodeSpec) -> NodeSetup:
        return NodeSetup(
            pool=pool,
            spec=spec,
            address=self._address_for_gangs(),
            dirs=NodeDirs.of(self._files.home, pool, spec.name),
            cgroup_parent=self._cgroup_parent,
            trust=self._trust,
            options=lambda: next(
                (each.node_options for each in self._clients_of(pool) if each.command == "up"), NodeOptions()
            ),
            inheritance=self._inheritance,
            is_embedded=True,
        )

    def _address_for_gangs(self) -> str:
        """Return where a gang's replicas reach this machine. Some may be elsewhere, if others are let in."""
        asked = (each.listen for each in self._requests.values() if each.listen is not None)
        return next((host_for_others(parse_listen(each)).strip("[]") for each in asked), "127.0.0.1")

    def _inheritance(self, caller: str | None) -> InheritedEnvironment:
        """Return the environment that a job inherits: its `run`'s if that is present, or else `up`'s."""
        up = (each for each in self._requests.values() if each.command == "up")
        request = self._requests.get(caller or "") or next(up, None)
        return request.inheritance if request else InheritedEnvironment.of_this_process()


def _remove(clients: list[ClientFiles]) -> None:
    for client in clients:
        shutil.rmtree(client.folder, ignore_errors=True)
