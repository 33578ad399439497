"""What `ls`, `show` and `why` add to the index and to a record. Keeping it there would cost every job."""

import asyncio
import logging
from contextlib import suppress

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.connection import address_of
from mulligan.client.internal.pool.keys import key_at
from mulligan.client.internal.views.attempt_use import use_of_job
from mulligan.engine import names
from mulligan.engine.attempt.keys import PersonKey, secret_with_nodes
from mulligan.engine.attempt.sealing import with_opened_variables
from mulligan.engine.errors import InputError, MulliganError
from mulligan.engine.job.attempt_curve import with_current_use
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.reports.spec_details import JobDetails
from mulligan.engine.reports.why import Explanation, explain
from mulligan.engine.scheduling.reasons import Reason
from mulligan.engine.spec.job import JobSpec

# The pool answers only through a control worker, and `show` can do without it.
_ANSWER_SECONDS = 3.0


async def job_details(jobs: JobClient, job_id: str, *, with_use: bool = True) -> JobDetails:
    record = await jobs.record(job_id)
    if not (with_use and isinstance(record, JobRecord)):
        return await _details_of(jobs, record)
    details, (use, curves) = await asyncio.gather(_details_of(jobs, record), use_of_job(jobs, record))
    assert isinstance(details.record, JobRecord)
    return details.but(record=with_current_use(details.record, use), use=tuple(use), curves=tuple(curves))


async def _details_of(jobs: JobClient, record: Record) -> JobDetails:
    record = await _with_live_booking(jobs, await _with_live_scratch(jobs, record))
    if hold_ups := await _hold_ups(jobs, record):
        record = record.but(
            message=" ".join(filter(None, (record.message, *(each.words() for each in hold_ups))))
        )
    return JobDetails.of(await spec_of_job(jobs, record), record)


def _opened_if_ours(jobs: JobClient, spec: JobSpec) -> JobSpec:
    with suppress(InputError):
        found = key_at(address_of(jobs.pool.client)) if spec.sealed else None
        if found and (not isinstance(found.key, PersonKey) or found.key.nodes_key):
            return with_opened_variables(spec, secret_with_nodes(found.key)) or spec
    return spec


async def explain_job(jobs: JobClient, job_id: str) -> Explanation:
    record = await jobs.record(job_id)
    if record.state is State.QUEUED:
        # An index waits for what its pack does, or else for its turn.
        waiting = await jobs.one_job(pack) if (pack := await jobs.pack_of(job_id)) else record
        is_waiting = waiting.state is State.QUEUED
        from_pool = await (await jobs.pool_of(job_id)).why(waiting.id) if is_waiting else []
    else:
        from_pool = await _hold_ups(jobs, record)
    return explain(
        record, from_pool, [wait for _, *waits in await _heartbeats(jobs, record) for wait in waits]
    )


async def spec_of_job(jobs: JobClient, record: Record) -> JobSpec:
    """Read a job's spec, with its variables if they are ours. An index with no workflow has its array's."""
    client = jobs.pool.client
    owner = record.id if await rpc.describe(client, record.id) else record.id.rpartition(".")[0]
    return _opened_if_ours(jobs, (await envelope_of(client, owner)).spec)


async def _hold_ups(jobs: JobClient, record: Record) -> list[Reason]:
    """Ask the pool whether a running job is paused. Without an answer, the job's own word stands."""
    if not (isinstance(record, JobRecord) and record.state is State.RUNNING):
        return []
    found: list[Reason] = []
    with logging_failures("Could not ask the pool", MulliganError, TimeoutError, level=logging.INFO):
        pack = await jobs.pack_of(record.id)
        found = await asyncio.wait_for(
            (await jobs.pool_of(record.id)).why(pack or record.id), _ANSWER_SECONDS
        )
    runs_offline = found and (await spec_of_job(jobs, record)).keep_running_offline
    kinds = ("paused", "node-gone") if runs_offline else ("paused", "node-gone", "node-silent")
    return [each for each in found if each.kind in kinds]


async def _heartbeats(jobs: JobClient, record: Record) -> list[list[str]]:
    """Read each running replica's last heartbeat: its scratch folder, and then what it waits for."""
    if not (isinstance(record, JobRecord) and record.state is State.RUNNING):
        return []
    pack = await jobs.pack_of(record.id)
    if not (found := await rpc.describe(jobs.pool.client, pack or record.id)):
        return []
    return [
        await jobs.pool.client.data_converter.decode(call.heartbeat_details.payloads)
        for call in found.raw_description.pending_activities
        if call.activity_type.name == names.RUN_ATTEMPT_ACTIVITY and call.heartbeat_details.payloads
    ]


async def _with_live_scratch(jobs: JobClient, record: Record) -> Record:
    for scratch, *_ in await _heartbeats(jobs, record):
        if scratch and isinstance(record, JobRecord) and record.attempts:
            return record.but(attempts=(*record.attempts[:-1], record.attempts[-1].but(scratch=scratch)))
    return record


async def _with_live_booking(jobs: JobClient, record: Record) -> Record:
    """Add a running elastic attempt's booking and last reported peak, from the pool. A gang's are means."""
    if isinstance(record, JobRecord) and record.state is State.RUNNING and record.attempts:
        last = record.attempts[-1]
        with logging_failures("Could not ask the pool for the booking", MulliganError, level=logging.INFO):
            if last.is_elastic and (now := await (await jobs.pool_of(record.id)).elastic(record.id)).replicas:
                last = last.but(
                    booked_memory_bytes=now.booked_bytes // now.replicas,
                    peak_memory_bytes=now.used_bytes // now.replicas or None,
                )
        return record.but(attempts=(*record.attempts[:-1], last))
    return record
