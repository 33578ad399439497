"""The control worker's effects: posting, delivering, probing and feeding arrays."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from mulligan.activities.control.handover import Handover
from mulligan.activities.control.outbox import Outbox
from mulligan.activities.control.resync import RollCallActivities
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import retry_job
from mulligan.engine import names
from mulligan.engine.array.machine import IndexEnded
from mulligan.engine.job.dependencies import PredecessorEnded
from mulligan.engine.job.envelope import Envelope, Loose
from mulligan.engine.job.initial_state import first_terms
from mulligan.engine.job.node_messages import Pack
from mulligan.engine.job.pack import Advice, PackRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.pool.messages import Answer, Ask, Delivery, Grant, Message, Receipt
from mulligan.engine.retry.probe import CALL_SECONDS, answer_in_time
from mulligan.engine.scheduling.fit import FleetView, Question, Verdict
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.source import Origin

_SIGNAL_TIMEOUT = timedelta(seconds=10)


class Letter(Model):
    pool: str
    message: Message
    awaits_grant: bool = False


class ProbeCall(Model):
    pool: str
    questions: tuple[Question, ...]


class Report(Model):
    array: str
    ended: IndexEnded


class Indices(Model):
    envelope: Envelope
    indices: tuple[int, ...]
    packs: tuple[Pack, ...] = ()


class LooseIndices(Model):
    envelope: Envelope
    loose: Loose


class Retries(Model):
    jobs: tuple[str, ...]
    failed_by: float


class Tidings(Model):
    followers: tuple[str, ...]
    ended: PredecessorEnded


class Reprioritization(Model):
    jobs: tuple[str, ...]
    priority: float


class ControlActivities:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._handover = Handover()
        self._outbox: Outbox[Message] = Outbox(partial(rpc.tell_pool, client))
        self._array_outbox: Outbox[IndexEnded] = Outbox(self._tell_array)

    def all(self) -> list[Callable[..., Any]]:
        roll_call = RollCallActivities(self._client)
        return [
            roll_call.recall_fleet,
            roll_call.recall_jobs,
            self.post,
            self.release,
            self.deliver,
            self.find_gone,
            self.load_config,
            self.probe,
            self.probe_unplaced,
            self.report,
            self.start_indices,
            self.start_loose,
            self.advise,
            self.cancel_jobs,
            self.retry_jobs,
            self.reprioritize_jobs,
            self.vet,
            self.find_ended,
            self.tell_followers,
        ]

    @activity.defn(name=names.POST_ACTIVITY)
    async def post(self, letter: Letter) -> Grant | None:
        post = partial(self._outbox.post, letter.pool)
        if letter.awaits_grant and isinstance(letter.message, Ask):
            return await self._handover.ask(letter.message, post)
        await post(letter.message)
        return None

    @activity.defn(name=names.RELEASE_ACTIVITY)
    async def release(self, jobs: list[str]) -> None:
        for job in jobs:
            self._handover.release(job)

    @activity.defn(name=names.DELIVER_ACTIVITY)
    async def deliver(self, delivery: Delivery) -> Receipt:
        """Each job has its own outcome, so one that is closed or stuck holds up no other."""
        gone: list[str] = []
        undelivered: list[str] = []

        async def send(answer: Answer) -> None:
            try:
                job = self._client.get_workflow_handle(answer.job)
                await job.signal(names.ANSWER_SIGNAL, answer, rpc_timeout=_SIGNAL_TIMEOUT)
            except RPCError as error:
                (gone if rpc.is_gone(error) else undelivered).append(answer.job)

        rest = [
            each for each in delivery.answers if not (delivery.may_hand_over and self._handover.takes(each))
        ]
        await rpc.heartbeating(rest, send)
        return Receipt(gone=tuple(gone), undelivered=tuple(undelivered))

    @activity.defn(name=names.FIND_GONE_ACTIVITY)
    async def find_gone(self, jobs: list[str]) -> list[str]:
        still_open = await rpc.heartbeating(jobs, partial(rpc.is_open, self._client))
        return [job for job, is_open in zip(jobs, still_open, strict=True) if not is_open]

    @activity.defn(name=names.LOAD_CONFIG_ACTIVITY)
    async def load_config(self, pool: str) -> Config:
        return await rpc.read_config(self._client, pool)

    @activity.defn(name=names.PROBE_ACTIVITY)
    async def probe(self, call: ProbeCall) -> list[Verdict | None]:
        pool = self._client.get_workflow_handle(names.pool_id(call.pool))
        fleet = await pool.query(
            names.FLEET_QUERY, result_type=FleetView, rpc_timeout=timedelta(seconds=CALL_SECONDS)
        )
        return await asyncio.to_thread(answer_in_time, call.questions, fleet, time.monotonic)

    @activity.defn(name=names.PROBE_UNPLACED_ACTIVITY)
    async def probe_unplaced(self, call: ProbeCall) -> list[Verdict | None]:
        """The same probe under another name, so that a round's history tells the two uses apart."""
        return await self.probe(call)

    @activity.defn(name=names.REPORT_ACTIVITY)
    async def report(self, report: Report) -> None:
        await self._array_outbox.post(report.array, report.ended)

    async def _tell_array(self, array: str, ended: list[IndexEnded]) -> None:
        await rpc.if_open(self._client.get_workflow_handle(array).signal(names.ENDED_SIGNAL, ended))

    @activity.defn(name=names.START_INDICES_ACTIVITY)
    async def start_indices(self, batch: Indices) -> None:
        array = str(batch.envelope.array)
        members = [(names.index_id(array, index), batch.envelope.but(index=index)) for index in batch.indices]
        members += [(names.pack_id(array, pack.first), batch.envelope.but(pack=pack)) for pack in batch.packs]
        await self._start(members)

    @activity.defn(name=names.START_LOOSE_ACTIVITY)
    async def start_loose(self, batch: LooseIndices) -> None:
        """They keep their pack's time of submission, by which a node finds their folders."""
        array = str(batch.envelope.array)
        pack = await self._client.get_workflow_handle(names.pack_id(array, batch.loose.pack)).query(
            names.RECORD_QUERY, result_type=PackRecord, rpc_timeout=_SIGNAL_TIMEOUT
        )
        envelope = batch.envelope.but(submitted_at=pack.submitted_at)
        await self._start(
            [
                (names.index_id(array, index), envelope.but(index=index, packed_run=pack.run_of(index)))
                for index in batch.loose.indices
            ]
        )

    async def _start(self, members: list[tuple[str, Envelope]]) -> None:
        async def start(position: int) -> None:
            job, envelope = members[position]
            await rpc.start_job(self._client, job, envelope.but(position=position))

        await rpc.heartbeating(range(len(members)), start)

    @activity.defn(name=names.ADVISE_ACTIVITY)
    async def advise(self, envelope: Envelope) -> Advice:
        """A pool that does not answer only means that the first jobs go unpacked."""
        spec = envelope.spec
        question = Question(queue=spec.queue, shape=first_terms(spec).shape)
        with suppress(RPCError, WorkflowQueryFailedError):
            advice: Advice = await self._client.get_workflow_handle(names.pool_id(envelope.pool)).query(
                names.ADVICE_QUERY,
                args=[question, spec.template_name],
                result_type=Advice,
                rpc_timeout=_SIGNAL_TIMEOUT,
            )
            return advice
        return Advice(seconds=None, slots=0)

    @activity.defn(name=names.CANCEL_JOBS_ACTIVITY)
    async def cancel_jobs(self, jobs: list[str]) -> None:
        async def cancel(job: str) -> None:
            await rpc.if_open(self._client.get_workflow_handle(job).cancel())

        await rpc.heartbeating(jobs, cancel)

    @activity.defn(name=names.REPRIORITIZE_JOBS_ACTIVITY)
    async def reprioritize_jobs(self, change: Reprioritization) -> None:
        await rpc.signal_each(self._client, change.jobs, names.REPRIORITIZE_SIGNAL, change.priority)

    @activity.defn(name=names.RETRY_JOBS_ACTIVITY)
    async def retry_jobs(self, retries: Retries) -> None:
        await rpc.heartbeating(retries.jobs, lambda job: retry_job(self._client, job, retries.failed_by))

    @activity.defn(name=names.VET_ACTIVITY)
    async def vet(self, envelope: Envelope) -> tuple[str | None, str | None]:
        """What is wrong with a job, and who started it."""
        if (queue := activity.info().task_queue) != names.job_task_queue(envelope.pool):
            return f"pool: {queue} is not the task queue of pool {envelope.pool}. Name its pool.", None
        workflow_id = str(activity.info().workflow_id)
        if envelope.is_array and await rpc.describe(self._client, names.index_id(workflow_id, 0)):
            return (
                "an earlier array had this workflow id, and its jobs still have theirs. Use a new one.",
                None,
            )
        problems = (await rpc.read_config(self._client, envelope.pool)).broken_references(envelope.spec)
        start = await rpc.start_of(self._client, workflow_id)
        parent = start.parent_workflow_execution.workflow_id
        starter = as_name(f"workflow {parent}" if parent else start.identity)
        return " ".join(map(Origin(path=("spec",)).explain, problems)) or None, starter or None

    @activity.defn(name=names.FIND_ENDED_ACTIVITY)
    async def find_ended(self, jobs: list[str]) -> list[PredecessorEnded]:
        async def state_of(job: str) -> State:
            """A job publishes its end before it tells its followers, so one of the two reaches them."""
            if not (found := await rpc.describe(self._client, job)):
                return State.CANCELLED
            return search_attributes.state_of(found)

        states = zip(jobs, await rpc.heartbeating(jobs, state_of), strict=True)
        return [PredecessorEnded(job=job, state=state) for job, state in states if state.is_final]

    @activity.defn(name=names.TELL_FOLLOWERS_ACTIVITY)
    async def tell_followers(self, tidings: Tidings) -> None:
        await rpc.signal_each(self._client, tidings.followers, names.PREDECESSOR_SIGNAL, tidings.ended)
