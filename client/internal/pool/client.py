"""Configures a pool, and reads its state."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from temporalio import activity
from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.stored_config import config_in, lacks_codec, read_config
from mulligan.client.internal.pool.connection import register_attributes, with_our_converter
from mulligan.client.internal.pool.queries import NoWorkerError, query_workflow
from mulligan.engine import names
from mulligan.engine.attempt.node_queries import ANSWER_SECONDS, PICK_UP_SECONDS, NodeQuery
from mulligan.engine.errors import InputError, MulliganError
from mulligan.engine.learning.unsuccessful_jobs import SetDoubts
from mulligan.engine.model import Model, Moment, moment, timestamp
from mulligan.engine.pilots.messages import PilotRecord
from mulligan.engine.pilots.status import GroupView
from mulligan.engine.pool.messages import Drain, LiftQuarantine, NodeUpdate
from mulligan.engine.pool.status import JobSetStatus, NodeStatus, QueueStatus, TemplateStatus
from mulligan.engine.protocol import PROTOCOL, check_protocol
from mulligan.engine.retry.round import RoundDecision, RoundSummary
from mulligan.engine.scheduling.growing_bookings import ElasticTotals
from mulligan.engine.scheduling.reasons import Reason
from mulligan.engine.spec.base import check_pool_name, suggest
from mulligan.engine.spec.config import Change, Config, config_memo
from mulligan.engine.spec.node import NodeSpec

if TYPE_CHECKING:
    from mulligan.engine.documents.bundle import Bundle

# A control worker looks at the pool every three seconds.
_REPLACEMENT_SECONDS = 10.0
_DECISIONS_SHOWN = 15

T = TypeVar("T")
_PATIENCE_SECONDS = 2.0


def quoted(text: str) -> str:
    """Quote a text for a visibility query."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def pool_name(given: str | None) -> str:
    try:
        return check_pool_name(given or os.environ.get("MULLIGAN_POOL") or names.DEFAULT_POOL)
    except ValueError as error:
        raise InputError(f"pool: {error}") from None


class DatedDecision(RoundDecision):
    round: str
    decided_at: Moment


class Overview(Model):
    """What `top` shows. This is JSON that users read."""

    queues: list[QueueStatus]
    nodes: list[NodeStatus]
    decisions: list[DatedDecision]


class PoolClient:
    def __init__(self, client: Client, name: str) -> None:
        self.client = client
        self.name = name
        self.has_attributes = False
        self._registering = asyncio.Lock()
        # The workflow type of each job of the last submission, which saves a wait for it one call.
        self.just_started: dict[str, str] = {}

    async def register_attributes(self) -> None:
        async with self._registering:
            if not self.has_attributes:
                await register_attributes(self.client)
                self.has_attributes = True

    async def check_release(self) -> None:
        """Raise `ProtocolError` if the pool is of another protocol. `config` checks that too."""
        if run := await rpc.describe(self.client, names.config_id(self.name)):
            check_protocol(f"pool {self.name}", (await config_in(self.client, run)).protocol)

    async def config(self) -> Config:
        config = await read_config(self.client, self.name)
        check_protocol(f"pool {self.name}", config.protocol)
        return config

    async def open_config(self) -> WorkflowHandle[Any, None]:
        return await self._start_config(await self.config())

    async def adopt_config(self) -> Config:
        """Store the configuration under this control worker's codec and protocol, for others to check."""
        run = await rpc.describe(self.client, names.config_id(self.name))
        config = await config_in(self.client, run) if run else Config()
        check_protocol(f"pool {self.name}", max(config.protocol, PROTOCOL))
        if run and (config.protocol < PROTOCOL or lacks_codec(self.client, run)):
            await rpc.if_open(self.client.get_workflow_handle(run.id).terminate(reason="Stored anew."))
            # Read again, since a change may have come until the run ended.
            run = await rpc.describe(self.client, run.id)
            config = await config_in(self.client, run) if run else config
        await self._start_config(config.but(protocol=PROTOCOL))
        return await read_config(self.client, self.name)

    async def _start_config(self, config: Config) -> WorkflowHandle[Any, None]:
        return await self.client.start_workflow(
            names.CONFIG_WORKFLOW,
            args=[self.name, config],
            id=names.config_id(self.name),
            task_queue=names.job_task_queue(self.name),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            memo=config_memo(config),
        )

    async def change(self, change: Change) -> None:
        if (settings := change.settings) and settings.store:
            from mulligan.activities.store.store import make_store

            make_store(settings.store, for_people=not os.geteuid())
        handle = await self.open_config()
        # An update that timed out for want of a worker might still be applied later. A query cannot.
        await self.query(handle.id, names.VERSION_QUERY, int)
        try:
            version = await self.client.get_workflow_handle(handle.id).execute_update(
                names.CHANGE_UPDATE, change
            )
        except WorkflowUpdateFailedError as error:
            raise InputError(
                error.cause.message if isinstance(error.cause, ApplicationError) else str(error.cause)
            ) from None
        # A configuration too large for the memo is stored once every change beside it has been made.
        while (await self.config()).version < version:
            await asyncio.sleep(0.05)

    async def elastic(self, job: str) -> ElasticTotals:
        totals: ElasticTotals = await self.query(
            names.pool_id(self.name), names.ELASTIC_QUERY, ElasticTotals, job
        )
        return totals

    async def cordon(self, nodes: list[str], *, cordoned: bool) -> None:
        known = [each.name for each in await self.nodes_and_groups()] + list((await self.config()).cordoned)
        for node in nodes:
            if node not in known:
                raise InputError(
                    f"there is no node {node!r}. {suggest(node, known, 'See `mulligan nodes`.')}"
                )
        await self.change(Change(cordons=dict.fromkeys(nodes, cordoned)))
        if not cordoned:
            await rpc.tell_pool(self.client, self.name, [LiftQuarantine(node=node) for node in nodes])

    async def drain(self, nodes: list[str]) -> None:
        await self.cordon(nodes, cordoned=True)
        await self.stop_jobs_on(nodes)

    async def stop_jobs_on(self, nodes: list[str]) -> None:
        await rpc.tell_pool(self.client, self.name, [Drain(node=node) for node in nodes])

    async def delete_node(self, name: str) -> None:
        """Delete a lost node. Its jobs go first, so that the command can be repeated if it is cut short."""
        states, jobs = {node.name: node.state for node in await self.nodes()}, await self.jobs_on(name)
        if name not in states and not jobs:
            raise InputError(f"there is no node {name!r}. {suggest(name, states, 'See `mulligan nodes`.')}")
        if states.get(name, "Away") != "Away":
            raise InputError(f"node {name} is not away. Drain it and stop its agent first.")
        await rpc.signal_each(self.client, jobs, names.NODE_DELETED_SIGNAL, name)
        await self.forget_node(name)
        if name in (await self.config()).cordoned:
            await self.change(Change(cordons={name: False}))

    async def forget_node(self, *nodes: str) -> None:
        """Forget nodes in one step. Between two, a job that only the first could hold would fail."""
        sequence = int(time.time() * 1000)
        updates = [NodeUpdate(sequence=sequence, state="gone", spec=NodeSpec(name=each)) for each in nodes]
        await rpc.tell_pool(self.client, self.name, updates)

    async def nodes(self) -> list[NodeStatus]:
        return await self._list(names.NODES_QUERY, list[NodeStatus])

    async def groups(self) -> list[GroupView]:
        return await self._list(names.GROUPS_QUERY, list[GroupView], time.time())

    async def nodes_and_groups(self) -> list[NodeStatus | NodeSpec]:
        """List all that could take a job. A group stands as its largest pilot."""
        return [*await self.nodes(), *(each.spec for each in await self.groups())]

    async def ended_pilots(self, since: float) -> AsyncIterator[PilotRecord]:
        query = (
            f"WorkflowType = '{names.PILOT_WORKFLOW}' AND TaskQueue = "
            f"{quoted(names.job_task_queue(self.name))} "
            f"AND StartTime >= '{timestamp(moment(since))}'"
        )
        async for found in self.client.list_workflows(query):
            if found.task_queue == names.job_task_queue(self.name):
                yield await found.memo_value(names.PILOT_MEMO, type_hint=PilotRecord)

    async def jobs_on(self, node: str) -> list[str]:
        return await self._list(names.JOBS_ON_QUERY, list[str], node)

    async def queues(self) -> list[QueueStatus]:
        return await self._list(names.QUEUES_QUERY, list[QueueStatus])

    async def job_sets(self) -> list[JobSetStatus]:
        return await self._list(names.JOB_SETS_QUERY, list[JobSetStatus])

    async def templates(self, now: float | None = None) -> list[TemplateStatus]:
        return await self._list(names.TEMPLATES_QUERY, list[TemplateStatus], now or time.time())

    async def doubts_about_set(self, job_set: str, queue: str | None) -> SetDoubts:
        if not (run := await self._open_run()):
            return SetDoubts()
        doubts: SetDoubts = await self.query(run.id, names.UNSUCCESSFUL_QUERY, SetDoubts, queue, job_set)
        return doubts

    async def why(self, job: str) -> list[Reason]:
        return await self._list(names.WHY_QUERY, list[Reason], job)

    async def rounds(self, most: int) -> list[RoundSummary]:
        return [
            await found.memo_value(names.SUMMARY_MEMO, type_hint=RoundSummary)
            async for found in self._latest_rounds(most)
        ]

    async def overview(self) -> Overview:
        queues, nodes = await self.queues(), await self.nodes()
        # A round's memo has its first few decisions.
        decisions = [
            DatedDecision(**dict(decided), round=found.id, decided_at=found.close_time or found.start_time)
            async for found in self._latest_rounds(_DECISIONS_SHOWN)
            for decided in await found.memo_value(names.DECISIONS_MEMO, [], type_hint=list[RoundDecision])
        ]
        return Overview(queues=queues, nodes=nodes, decisions=decisions[:_DECISIONS_SHOWN])

    async def _latest_rounds(self, most: int) -> AsyncIterator[WorkflowExecution]:
        """Yield the latest rounds of any revision. Some databases ignore case, so each is checked."""
        query = (
            f"WorkflowType = '{names.ROUND_WORKFLOW}' AND ExecutionStatus = 'Completed' "
            f"AND TaskQueue STARTS_WITH {quoted(names.pool_task_queue(self.name, 1))}"
        )
        async for found in self.client.list_workflows(query, limit=most, page_size=min(most, 1000)):
            if found.task_queue == names.pool_task_queue(self.name, names.revision_of(found.task_queue)):
                yield found

    async def round(self, round_id: str) -> RoundSummary | None:
        """Read a round's summary, or return None once Temporal has forgotten it."""
        found = await rpc.describe(self.client, round_id)
        return await found.memo_value(names.SUMMARY_MEMO, None, type_hint=RoundSummary) if found else None

    async def has_worker(self) -> bool:
        return bool(await self.workers())

    async def workers(self) -> Sequence[PollerInfo]:
        """List the control workers that have been seen in the last few minutes."""
        queue = TaskQueue(name=names.job_task_queue(self.name))
        request = DescribeTaskQueueRequest(namespace=self.client.namespace, task_queue=queue)
        return (await self.client.workflow_service.describe_task_queue(request)).pollers

    async def ask_node(self, workflow: str, query: NodeQuery, answer_type: type[T]) -> T | None:
        """Send a query to a node through that workflow. Return None if the node does not answer."""
        session = await rpc.describe(self.client, names.node_id(query.pool, query.node))
        try:
            answer: T = await self.client.execute_workflow(
                workflow,
                query.but(agent=await session.memo_value(names.AGENT_MEMO, "") if session else ""),
                id=names.node_query_id(query.pool, os.urandom(8).hex()),
                task_queue=names.job_task_queue(query.pool),
                execution_timeout=timedelta(seconds=PICK_UP_SECONDS + query.wait + ANSWER_SECONDS),
                result_type=answer_type,
            )
            return answer
        except WorkflowFailureError as error:
            match error.cause.__cause__:
                case ApplicationError(type=names.LOG_REFUSED_ERROR, message=message):
                    raise InputError(message) from None
            return None

    async def _list(self, query: str, result_type: Any, *args: object) -> list[Any]:
        """Read one of the pool's lists, which is empty for a pool that has never run."""
        if not (run := await self._open_run()):
            return []
        if query == names.WHY_QUERY:
            return list(await self.query(run.id, query, result_type, *args))
        return await rpc.read_pages(lambda after: self.query(run.id, query, result_type, *args, after))

    async def _open_run(self) -> WorkflowExecution | None:
        """Wait for the pool's open run. Jobs outlive an ended one, so that must not read as an empty pool."""
        give_up = time.monotonic() + _REPLACEMENT_SECONDS
        while (run := await rpc.describe(self.client, names.pool_id(self.name))) and not rpc.is_going(run):
            if time.monotonic() >= give_up:
                raise NoWorkerError(
                    f"pool {self.name} has ended, and no control worker has replaced it. "
                    f"Start one with `mulligan worker --pool {self.name}`."
                )
            await asyncio.sleep(0.25)
        return run

    async def query(self, workflow_id: str, query: str, result_type: Any, *args: object) -> Any:
        return await query_workflow(self.client, self.name, workflow_id, query, result_type, *args)


def pool_of_activity(name: str) -> PoolClient:
    if not activity.info().is_local:
        raise ApplicationError("Only this worker's own workflows may call this.", non_retryable=True)
    return PoolClient(with_our_converter(activity.client()), name)


async def raise_all_errors(
    bundle: "Bundle", read_config: Callable[[], Awaitable[Config]], *, applies: bool, submits: bool
) -> None:
    """Raise a bundle's errors, and the pool's if it answers. A silent server hides none of the files' own."""
    if bundle.errors:
        with suppress(MulliganError, RPCError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                bundle.note_broken_references(await read_config(), applies=applies, submits=submits)
        bundle.raise_errors()
