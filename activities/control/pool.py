"""The pool's activities: messages to it, its answers to jobs, and the probes of its rounds."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Annotated

from pydantic import Field
from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.control.outbox import Outbox
from mulligan.activities.control.pool_runs import tell_or_start_pool
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.pacing import paced
from mulligan.activities.temporal.rpc import probe_pool
from mulligan.engine import names
from mulligan.engine.model import Model
from mulligan.engine.pool.messages import Answer, Ask, Delivery, Grant, Message, Receipt
from mulligan.engine.scheduling.fit import FitQuery, FitResult

_SIGNAL_TIMEOUT = timedelta(seconds=10)
# Under the 8 s at which the worker would have to renew the job's workflow task.
_PATIENCE = 5.0


class Handover:
    """The way to give a grant straight to a job that is still posting its ask in this process.

    That saves the job a signal, a timer and a workflow task. A grant lost with its task is asked for again.
    """

    def __init__(self) -> None:
        self._askers: dict[str, asyncio.Future[Grant | None]] = {}
        # Only the pool's own worker can end a wait whose answer went by signal, so jobs wait only there.
        self._is_pool_here = False

    async def ask(self, ask: Ask, post: Callable[[Ask], Awaitable[None]]) -> Grant | None:
        if ask.job in self._askers or not self._is_pool_here:
            await post(ask)
            return None
        answer = self._askers[ask.job] = asyncio.Future[Grant | None]()
        try:
            await post(ask.but(is_awaited=True))
            await asyncio.wait([answer], timeout=_PATIENCE)
        finally:
            del self._askers[ask.job]
        if answer.done():
            return answer.result()
        self._is_pool_here = False
        return None

    def takes(self, answer: Answer) -> bool:
        """End a job's wait, and return whether it took a grant. Any other answer goes by signal."""
        grant = answer if isinstance(answer, Grant) else None
        return self._answer(answer.job, grant) and grant is not None

    def release(self, jobs: Iterable[str]) -> None:
        """End these jobs' waits. The pool calls this as a local activity, which shows where it runs."""
        self._is_pool_here = True
        for job in jobs:
            self._answer(job, None)

    def end(self) -> None:
        """End all waits, since the pool's next run may be in another worker."""
        self.release(list(self._askers))
        self._is_pool_here = False

    def _answer(self, job: str, grant: Grant | None) -> bool:
        if (asker := self._askers.get(job)) is None or asker.done():
            return False
        asker.set_result(grant)
        return True


class PostRequest(Model):
    pool: str
    message: Message
    awaits_grant: bool = False


class ProbeCall(Model):
    pool: str
    queries: Annotated[tuple[FitQuery, ...], Field(alias="questions")]


class NodeRefusal(Model):
    pool: str
    # The reason for each node, by its name.
    reasons: dict[str, str]


class PoolActivities:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._handover = Handover()
        self._outbox: Outbox[Message] = Outbox(partial(tell_or_start_pool, client))

    @activity.defn(name=names.POST_ACTIVITY)
    async def post(self, request: PostRequest) -> Grant | None:
        post = partial(self._outbox.post, request.pool)
        if request.awaits_grant and isinstance(request.message, Ask):
            return await self._handover.ask(request.message, post)
        await post(request.message)
        return None

    @activity.defn(name=names.RELEASE_ACTIVITY)
    async def release(self, jobs: list[str]) -> None:
        self._handover.release(jobs)

    @activity.defn(name=names.END_HANDOVER_ACTIVITY)
    async def end_handover(self) -> None:
        self._handover.end()

    @activity.defn(name=names.DELIVER_ACTIVITY)
    async def deliver(self, delivery: Delivery) -> Receipt:
        """Send the pool's answers, each on its own, so that a closed or stuck job holds up no other."""
        gone: list[str] = []
        undelivered: list[str] = []

        async def send(answer: Answer) -> None:
            try:
                job = self._client.get_workflow_handle(answer.job)
                await job.signal(names.ANSWER_SIGNAL, answer, rpc_timeout=_SIGNAL_TIMEOUT)
            except RPCError as error:
                (gone if rpc.is_gone(error) else undelivered).append(answer.job)
                if not rpc.is_gone(error):
                    activity.logger.warning("Could not answer job %s yet: %s", answer.job, error)

        # The pool answers a repeated ask again, so a grant need not be durable on arrival.
        rest = [each for each in delivery.answers if not self._handover.takes(each)]
        if delivery.is_paced:
            by_job = {each.job: each for each in rest}
            await paced(self._client, list(by_job), lambda job: send(by_job[job]))
        else:
            await rpc.heartbeating(rest, send)
        return Receipt(gone=tuple(gone), undelivered=tuple(undelivered), has_signalled=bool(rest))

    @activity.defn(name=names.FIND_GONE_ACTIVITY)
    async def find_gone(self, jobs: list[str]) -> list[str]:
        still_open = await rpc.heartbeating(jobs, partial(rpc.is_open, self._client))
        return [job for job, is_open in zip(jobs, still_open, strict=True) if not is_open]

    @activity.defn(name=names.REQUEST_RESENDS_ACTIVITY)
    async def request_resends(self, jobs: list[str]) -> None:
        await rpc.signal_each(self._client, jobs, names.RESEND_SIGNAL)

    @activity.defn(name=names.REFUSE_NODES_ACTIVITY)
    async def refuse_nodes(self, refusal: NodeRefusal) -> None:
        """End refused nodes' sessions. An agent waits for that, and so reads the reason at once."""

        async def end_session(node: str) -> None:
            session = self._client.get_workflow_handle(names.node_id(refusal.pool, node))
            why = refusal.reasons[node]
            await rpc.if_open(
                session.terminate({names.REFUSAL_DETAIL: why}, reason=f"The pool refused this node: {why}")
            )

        await rpc.heartbeating(refusal.reasons, end_session)

    @activity.defn(name=names.END_NODE_SESSIONS_ACTIVITY)
    async def end_node_sessions(self, runs: dict[str, str]) -> None:
        """End node sessions by their run ids, since a node may have joined again."""

        async def end(session_id: str) -> None:
            session = self._client.get_workflow_handle(session_id, run_id=runs[session_id])
            await rpc.if_open(session.signal(names.LEAVE_SIGNAL))

        await rpc.heartbeating(runs, end)

    @activity.defn(name=names.PROBE_ACTIVITY)
    async def probe(self, call: ProbeCall) -> list[FitResult | None]:
        return await probe_pool(self._client, call.pool, call.queries)

    @activity.defn(name=names.PROBE_UNPLACED_ACTIVITY)
    async def probe_unplaced(self, call: ProbeCall) -> list[FitResult | None]:
        """Run `probe` under another name, so that a round's history tells the two uses apart."""
        return await self.probe(call)
