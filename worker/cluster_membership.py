"""The membership of a cluster's nodes. Polls, heartbeats and checks do not grow with their number."""

import asyncio
import logging
import os
from contextlib import suppress
from typing import NoReturn

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError

from mulligan.activities.tasks import first_of, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import Beat, beat
from mulligan.activities.temporal.stored_config import read_config
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.attempt.lease import heartbeat_interval, silence_limit
from mulligan.engine.pool.messages import ClusterSession, NodeSession
from mulligan.engine.protocol import PROTOCOL
from mulligan.engine.spec.node import NodeSpec
from mulligan.worker.membership import check_name, start_session, until_session_ends
from mulligan.workflows.cluster import ClusterWorkflow

# Each holds one of the connection's streams, of which a proxy may allow only 128.
_CALLS_AT_ONCE = 16
_CHECK_INTERVAL = 1.0
_LEAVE_SECONDS = 5.0

log = logging.getLogger(__name__)


class ClusterMembership:
    """Keeps the agent's session open, and starts another whenever it ends without our wish."""

    def __init__(self, client: Client, pool: str, agent: str) -> None:
        self.client, self.pool, self.agent = client, pool, agent
        self.calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self.members: dict[str, NodeMembership] = {}
        # None while there is no session for nodes to join.
        self.session_id: str | None = None
        self.node_lost_after = 0.0
        self._starting: str | None = None
        self._is_leaving = False
        self._outdated = asyncio.Event()

    async def keep_joined(self) -> None:
        """Until `leave` is called."""
        while not self._is_leaving:
            try:
                session = await self._start_session()
                await first_of(self._until_ended(session), self._outdated.wait())
            except RPCError as error:
                log.warning("The cluster's agent cannot reach Temporal: %s", error.message)
                await asyncio.sleep(2)

    async def keep_checking_members(self) -> NoReturn:
        """One a second. It is how a node learns that the pool has refused it, or that someone ended it."""
        while True:
            await asyncio.sleep(_CHECK_INTERVAL)
            if name := next(iter(self.members), None):
                member = self.members[name] = self.members.pop(name)
                with logging_failures(f"Could not check on node {name}", RPCError, level=logging.INFO):
                    await member.check()

    async def leave(self) -> None:
        """With all its nodes."""
        session_id, self.session_id, self._is_leaving = self.session_id, None, True
        self._outdated.set()
        if session_id:
            with logging_failures("The cluster did not leave the pool in time", TimeoutError, RPCError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._until_ended(self.client.get_workflow_handle(session_id))

    def on_lease(self, node_lost_after: float) -> None:
        """A session's timeout is fixed, so a new setting takes a new session."""
        if silence_limit(node_lost_after) != silence_limit(self.node_lost_after):
            self._outdated.set()

    async def _start_session(self) -> WorkflowHandle[ClusterWorkflow, None]:
        self.node_lost_after = (await read_config(self.client, self.pool)).settings.node_lost_after
        self._outdated = asyncio.Event()
        self.session_id = None
        # Its call may come before the start has returned.
        self._starting = session_id = names.cluster_session_id(self.pool, self.agent, os.urandom(6).hex())
        return await self.client.start_workflow(
            ClusterWorkflow.run,
            ClusterSession(pool=self.pool, agent=self.agent, node_lost_after=self.node_lost_after),
            id=session_id,
            task_queue=names.job_task_queue(self.pool),
        )

    async def _until_ended(self, session: WorkflowHandle[ClusterWorkflow, None]) -> None:
        """An outage is waited out, since a new session would have every node join again."""
        while True:
            try:
                return await session.result()
            except WorkflowFailureError as error:
                return log.warning("The session of the cluster's agent ended: %s", error.cause)
            except RPCError as error:
                if rpc.is_gone(error):
                    raise
                await asyncio.sleep(2)

    @activity.defn(name=names.KEEP_CLUSTER_ALIVE_ACTIVITY)
    async def keep_alive(self) -> None:
        if activity.info().workflow_id != self._starting or (outdated := self._outdated).is_set():
            return
        self.session_id, interval = self._starting, heartbeat_interval(self.node_lost_after)
        # The worker cancels this when the session has continued as new, which is no failure.
        with suppress(asyncio.CancelledError):
            while not outdated.is_set():
                try:
                    await asyncio.wait_for(outdated.wait(), interval)
                except TimeoutError:
                    if await beat(self.client, interval) is Beat.DISOWNED:
                        return


class NodeMembership:
    """One node's session, beneath its cluster's."""

    def __init__(self, cluster: ClusterMembership, name: str, address: str) -> None:
        self._cluster, self._name, self._address = cluster, name, address
        self._client, self._id = cluster.client, names.node_id(cluster.pool, name)
        # What the open session was started with.
        self._session: NodeSession | None = None
        self._has_ended = False

    async def check_name(self) -> None:
        async with self._cluster.calls:
            await check_name(self._client, self._cluster.pool, self._name, self._cluster.agent)

    async def follow(self, offer: NodeSpec | None) -> bool:
        """False if that took no change. A new session takes the old one's place, so the node never leaves."""
        if self._has_ended:
            self._has_ended = False
            self._forget()
            await until_session_ends(self._client, self._cluster.pool, self._name)
        if not offer:
            return await self._leave()
        session = NodeSession(
            pool=self._cluster.pool,
            spec=offer,
            address=self._address,
            agent=self._cluster.agent,
            node_lost_after=self._cluster.node_lost_after,
            protocol=PROTOCOL,
            cluster_session=self._cluster.session_id,
        )
        if session == self._session or not session.cluster_session:
            return False
        async with self._cluster.calls:
            self._forget()
            await self._give_up_attempts_of_other_agent()
            if await start_session(self._client, session):
                self._session, self._cluster.members[self._name] = session, self
                with logging_failures(f"Node {self._name} left as it joined", WorkflowUpdateFailedError):
                    await self._client.get_workflow_handle(self._id).execute_update(names.UNTIL_JOINED_UPDATE)
        return True

    @property
    def is_joined(self) -> bool:
        return self._session is not None

    async def check(self) -> None:
        session = self._session
        if not await rpc.is_open(self._client, self._id) and session is self._session:
            self._has_ended = True

    async def _leave(self) -> bool:
        if not self._session:
            return False
        async with self._cluster.calls:
            await rpc.if_open(self._client.get_workflow_handle(self._id).signal(names.LEAVE_SIGNAL))
        self._forget()
        return True

    def _forget(self) -> None:
        self._session = None
        self._cluster.members.pop(self._name, None)

    async def _give_up_attempts_of_other_agent(self) -> None:
        """They call that agent's task queue, and one with no lease would wait there for ever."""
        last = await rpc.describe(self._client, self._id)
        if last and last.close_time:
            agent = await last.memo_value(names.AGENT_MEMO, "")
            if agent != self._cluster.agent:
                jobs = await PoolClient(self._client, self._cluster.pool).jobs_on(self._name)
                await rpc.signal_each(self._client, jobs, names.NODE_DELETED_SIGNAL, self._name)
