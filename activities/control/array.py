"""An array's activities: starting, stopping and changing its jobs in batches."""

from datetime import timedelta
from itertools import compress

from temporalio import activity
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.pacing import paced
from mulligan.activities.temporal.packs import read_pack
from mulligan.activities.temporal.rerun import Reruns
from mulligan.engine import names
from mulligan.engine.array.instructions import (
    CancelInPack,
    CancelJobs,
    GiveInputs,
    ReprioritizeJobs,
    RetryJobs,
    SetTimeLimits,
    StartIndices,
    StartUnpacked,
)
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.job.dependencies import HoldJobs
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_params
from mulligan.engine.pool.messages import Notice, PackEstimate
from mulligan.engine.scheduling.fit import FitQuery

_QUERY_TIMEOUT = timedelta(seconds=10)


class ArrayActivities:
    def __init__(self, client: Client) -> None:
        self._client = client

    @activity.defn(name=names.START_INDICES_ACTIVITY)
    async def start_indices(self, batch: StartIndices) -> None:
        array = str(batch.envelope.array)
        indices = (batch.envelope.spec.index_ranges[position] for position in batch.indices)
        members = [
            (names.index_id(array, index), batch.envelope.but(index=index).with_cached_of([index]))
            for index in indices
        ]
        members += [(names.pack_id(array, pack.first), batch.envelope.but(pack=pack)) for pack in batch.packs]
        await self._start(members, batch.cancelled)

    @activity.defn(name=names.START_UNPACKED_ACTIVITY)
    async def start_unpacked(self, batch: StartUnpacked) -> None:
        """Start unpacked indices as jobs, with their pack's submission time, by which a node finds them."""
        array = str(batch.envelope.array)
        pack = await read_pack(self._client, names.pack_id(array, batch.unpacked.pack))
        envelope = batch.envelope.but(submitted_at=pack.submitted_at)

        def member(position: int) -> tuple[str, Envelope]:
            index = envelope.spec.index_ranges[position]
            own = envelope.but(index=index, packed_run=pack.run_of(position))
            if pack.notes and position == pack.notes.last:
                # The pack had come to stand for this index, and took the changes that were meant for it.
                limit = pack.new_time_limit_seconds or own.time_limit
                own = own.but(time_limit=limit, spec=own.spec.but(priority=pack.priority))
            return names.index_id(array, index), own

        await self._start(list(map(member, batch.unpacked.indices)), batch.cancelled)

    async def _start(self, members: list[tuple[str, Envelope]], cancelled: Cancellations) -> None:
        indices = members[0][1].spec.index_ranges if members else ()
        cancellers = {indices[position]: by for position, by in cancelled.cancellers.items()}

        async def start(position: int) -> None:
            job, envelope = members[position]
            notice = None
            if envelope.index is not None and envelope.index in cancellers:
                notice = Notice(job=job, attempt=0, kind="cancel", by=cancellers[envelope.index])
            await rpc.start_job(self._client, job, envelope.but(position=position), notice)

        await rpc.heartbeating(range(len(members)), start)

    @activity.defn(name=names.ESTIMATE_ACTIVITY)
    async def estimate_packs(self, envelope: Envelope) -> PackEstimate:
        """Ask the pool how large packs should be. With no answer, the first jobs only go unpacked."""
        spec = envelope.spec
        query = FitQuery(queue=spec.queue, shape=first_params(envelope).shape)
        with logging_failures("The pool gave no estimate for pack sizes", RPCError, WorkflowQueryFailedError):
            estimate: PackEstimate = await self._client.get_workflow_handle(
                names.pool_id(envelope.pool)
            ).query(
                names.ESTIMATE_QUERY,
                args=[query, spec.template_name],
                result_type=PackEstimate,
                rpc_timeout=_QUERY_TIMEOUT,
            )
            return estimate
        return PackEstimate(seconds=None, slots=0)

    @activity.defn(name=names.CANCEL_JOBS_ACTIVITY)
    async def cancel_jobs(self, batch: CancelJobs | list[str]) -> None:
        """Cancel a batch of an array's jobs. A stored history may give the batch as a plain list."""
        jobs, by = (batch, None) if isinstance(batch, list) else (batch.jobs, batch.by)
        await rpc.heartbeating(jobs, lambda job: rpc.cancel_job(self._client, job, by))

    @activity.defn(name=names.CANCEL_IN_PACK_ACTIVITY)
    async def cancel_in_pack(self, batch: CancelInPack) -> None:
        await rpc.signal_each(self._client, [batch.pack], names.CANCEL_INDICES_SIGNAL, batch.cancelled)

    @activity.defn(name=names.GIVE_INPUTS_ACTIVITY)
    async def give_inputs(self, batch: GiveInputs) -> None:
        await rpc.signal_each(self._client, batch.jobs, names.INPUTS_SIGNAL, batch.inputs)

    @activity.defn(name=names.HOLD_JOBS_ACTIVITY)
    async def hold_jobs(self, batch: HoldJobs) -> list[str]:
        """Hold jobs, and return those that were there to be held."""
        return list(
            compress(
                batch.jobs, await rpc.signal_each(self._client, batch.jobs, names.HOLD_SIGNAL, batch.why)
            )
        )

    @activity.defn(name=names.REPRIORITIZE_JOBS_ACTIVITY)
    async def reprioritize_jobs(self, change: ReprioritizeJobs) -> None:
        await paced(
            self._client,
            change.jobs,
            lambda job: rpc.reprioritize_job(self._client, job, change.priority, change.by),
        )

    @activity.defn(name=names.SET_TIME_LIMITS_ACTIVITY)
    async def set_time_limits(self, change: SetTimeLimits) -> None:
        await paced(
            self._client, change.jobs, lambda job: rpc.set_time_limit(self._client, job, change.seconds)
        )

    @activity.defn(name=names.RETRY_JOBS_ACTIVITY)
    async def retry_jobs(self, retries: RetryJobs) -> None:
        reruns = Reruns(self._client, retries.by)

        async def run_again(job: str) -> None:
            overrides = retries.overrides.get(job)
            if retries.resumes:
                await reruns.resume(
                    job, overrides.inputs if overrides else None, activity.info().scheduled_time
                )
            else:
                await reruns.retry(job, overrides, retries.failed_by)

        await rpc.heartbeating(retries.jobs, run_again)
