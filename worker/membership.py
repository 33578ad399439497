"""A node's membership of its pool."""

import asyncio
import logging
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from mulligan.activities.tasks import first_of
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import Beat, beat
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.attempt.lease import heartbeat_interval, silence_limit
from mulligan.engine.errors import InputError
from mulligan.engine.pool.messages import NodeSession
from mulligan.engine.protocol import PROTOCOL
from mulligan.engine.spec.node import NodeSpec
from mulligan.workflows.node import NodeWorkflow

log = logging.getLogger(__name__)


async def check_name(client: Client, pool: str, node: str, agent: str) -> bool:
    """Raises if another agent has the name. Returns whether an earlier session of ours is still open."""
    holder = await rpc.describe(client, names.node_id(pool, node))
    if not holder or holder.close_time:
        return False
    if await holder.memo_value(names.AGENT_MEMO, "") != agent:
        raise InputError(
            f"pool {pool} already has a node named {node}. Choose another name, or stop that agent."
        )
    return True


async def start_session(client: Client, session: NodeSession) -> bool:
    """In place of any of ours that is open. False if one of ours came first."""
    holder = session.pool, session.spec.name, session.agent
    is_ours = await check_name(client, *holder)
    try:
        await client.start_workflow(
            NodeWorkflow.run,
            session,
            id=names.node_id(session.pool, session.spec.name),
            task_queue=names.job_task_queue(session.pool),
            id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING
            if is_ours
            else WorkflowIDConflictPolicy.FAIL,
            memo={names.AGENT_MEMO: session.agent},
        )
    except WorkflowAlreadyStartedError:
        await check_name(client, *holder)
        return False
    return True


async def until_session_ends(client: Client, pool: str, node: str) -> None:
    """Raises if the pool refused the node."""
    try:
        await client.get_workflow_handle(names.node_id(pool, node)).result()
    except WorkflowFailureError as error:
        if (cause := str(error.cause)).startswith(names.NODE_REFUSED):
            reason = cause.removeprefix(names.NODE_REFUSED)
            raise InputError(f"pool {pool} refused node {node}: {reason}") from None
        log.warning("The session of node %s ended: %s", node, cause)


class Membership:
    """Keeps the node in its pool, and joins again whenever a session ends without our wish."""

    def __init__(self, client: Client, pool: str, spec: NodeSpec, address: str, agent: str) -> None:
        self._client = client
        self._session = NodeSession(
            pool=pool,
            spec=spec,
            address=address,
            agent=agent,
            node_lost_after=0,
            protocol=PROTOCOL,
        )
        self._leaving = asyncio.Event()
        self._joined = asyncio.Event()
        self._outdated = asyncio.Event()

    async def keep_joined(self) -> None:
        """Until `leave` is called."""
        self._leaving.clear()
        while not self._leaving.is_set():
            try:
                await self._join()
                ended = until_session_ends(self._client, self._session.pool, self._session.spec.name)
                await first_of(ended, self._outdated.wait())
            except RPCError as error:
                log.warning("Node %s cannot reach Temporal: %s", self._session.spec.name, error.message)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._leaving.wait(), 2)
            self._joined.clear()

    async def until_joined(self, membership_task: asyncio.Task[None]) -> None:
        """Raises whatever keeps `membership_task` from joining."""
        await first_of(self._joined.wait(), asyncio.wait([membership_task]))
        if membership_task.done():
            membership_task.result()

    def on_lease(self, node_lost_after: float) -> None:
        """A session's timeout is fixed, so a new setting takes a new session."""
        if silence_limit(node_lost_after) != silence_limit(self._session.node_lost_after):
            self._outdated.set()

    def report_health(self, complaint: str | None) -> None:
        self._session = self._session.but(unhealthy=complaint)
        self._outdated.set()

    def leave(self) -> None:
        self._leaving.set()

    async def _join(self) -> None:
        settings = (await read_config(self._client, self._session.pool)).settings
        self._outdated.clear()
        self._session = self._session.but(node_lost_after=settings.node_lost_after)
        await start_session(self._client, self._session)

    @activity.defn(name=names.KEEP_ALIVE_ACTIVITY)
    async def keep_alive(self, session: NodeSession) -> None:
        if session.agent != self._session.agent:
            return
        self._joined.set()
        interval = heartbeat_interval(session.node_lost_after)
        # The worker cancels this when the session has been replaced, which is no failure.
        with suppress(asyncio.CancelledError):
            while not self._leaving.is_set():
                try:
                    await asyncio.wait_for(self._leaving.wait(), interval)
                except TimeoutError:
                    if await beat(self._client, interval) is Beat.DISOWNED:
                        return
