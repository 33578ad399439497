"""Reads jobs by id, waits for them, and signals them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from itertools import compress
from typing import TypeVar, cast

from temporalio.client import WorkflowExecution, WorkflowFailureError, WorkflowHistoryEventFilterType
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.pacing import paced
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.job_search import JobSearch, Selection
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.jobs.packed_changes import cancel_indices, workflow_for
from mulligan.client.internal.jobs.packs import PackReader
from mulligan.client.internal.jobs.set_runs import read_run
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.queries import NoWorkerError
from mulligan.engine import names
from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.errors import InputError, UnavailableError, UnknownJobError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.pool.messages import CancelSet, ClearCooldown, Notice
from mulligan.engine.spec.node import Runtime
from mulligan.engine.words import first_few

_RECORD_TYPES: dict[str, type[Record]] = {names.JOB_WORKFLOW: JobRecord, names.ARRAY_WORKFLOW: ArrayRecord}
_TO_COME_SECONDS, _LEAVING_SECONDS = 1.0, 0.5
_ANSWER_SECONDS = 3.0
# An array does not continue as new until it has come to such an index, so its history grows meanwhile.
_MOST_CANCELLED_AHEAD = 2_000
_TERMINATED = "The job was terminated in Temporal."
_SERVER_IDENTITY = "history-service"

R = TypeVar("R", bound=Record)


class JobClient:
    def __init__(self, pool: PoolClient) -> None:
        self.pool = pool
        self.search = JobSearch(pool)
        self._client = pool.client
        self.packs = PackReader(pool.client, self._read_pack)
        self._asking_array = asyncio.Lock()
        self._last_started: tuple[object, int] = None, 0

    async def pool_of(self, job_id: str) -> PoolClient:
        """Find a job's own pool. An id names one job in the whole namespace, whichever pool was asked."""
        found = await self._look_up(job_id) or await self.find(job_id.rpartition(".")[0] or job_id)
        name = found.typed_search_attributes.get(search_attributes.POOL) or self.pool.name
        return self.pool if name == self.pool.name else PoolClient(self._client, name)

    async def _look_up(self, job_id: str) -> WorkflowExecution | None:
        if not isinstance(job_id, str):
            raise InputError(f"give one job's id, not a {type(job_id).__name__}.")
        found = await rpc.describe(self._client, job_id) if 0 < len(job_id.encode()) <= 255 else None
        return found if found and found.workflow_type in _RECORD_TYPES else None

    async def find(self, job_id: str) -> WorkflowExecution:
        if found := await self._look_up(job_id):
            return found
        if await self.packs.record(job_id):
            raise InputError(f"{job_id} is in a pack, and has no workflow of its own. Name its array.")
        if await self._to_come(job_id):
            raise InputError(f"{job_id} is not a job yet: its array has not come to it. Ask later.")
        if job_id.endswith("Z") and (run := await read_run(self._client, job_id)):
            raise InputError(
                f"{job_id} is a schedule's run. Name one of its jobs: {first_few(run.ids_in(job_id))}."
            )
        raise UnknownJobError(f"there is no job {job_id!r}. See `mulligan ls` for ids.")

    async def _to_come(self, job_id: str) -> JobRecord | None:
        """Make the record of an index that its unfinished array has yet to come to."""
        if not (parts := names.split_index_id(job_id)):
            return None
        array, index = await self._look_up(parts[0]), parts[1]
        if not (array and array.workflow_type == names.ARRAY_WORKFLOW and rpc.is_going(array)):
            return None
        envelope = await envelope_of(self._client, array.id)
        if (position := envelope.spec.index_ranges.position_of(index)) is None:
            return None
        if await self._has_expired(array, position, job_id):
            raise UnknownJobError(f"{job_id} has ended, and is past the namespace's retention.")
        record = first_record(job_id, envelope.but(index=index), array.start_time.timestamp())
        return record.but(message="Its array has not come to it yet.")

    async def _has_expired(self, array: WorkflowExecution, position: int, job_id: str) -> bool:
        """Whether an index is past retention. An array counts a job as started just before starting it."""
        if position >= await self._started_of(array):
            return False
        latest = await rpc.describe(self._client, array.id)
        return not (
            (latest and latest.raw_description.pending_activities)
            or await self._look_up(job_id)
            or await self.packs.record(job_id)
        )

    async def _started_of(self, array: WorkflowExecution) -> int:
        """Return how many jobs an array has started, or 0 with no worker. Ask again only once it moves."""
        async with self._asking_array:
            if self._last_started[0] != (position := (array.run_id, array.history_length)):
                self._last_started = position, 0
                with logging_failures(
                    f"{array.id} did not answer", TimeoutError, UnavailableError, level=logging.INFO
                ):
                    record = await asyncio.wait_for(self._read(array, ArrayRecord), _ANSWER_SECONDS)
                    self._last_started = position, record.started
            return self._last_started[1]

    async def require_made(self, job_id: str) -> None:
        """Raise as `find` does, but accept an index in a pack."""
        if not (await self._look_up(job_id) or await self.packs.find(job_id)):
            await self.find(job_id)

    async def require_cancellable(self, job_id: str) -> None:
        if not (await self._unmade_member(job_id) or await self._is_in_packed_array(job_id)):
            await self.find(job_id)

    async def _is_in_packed_array(self, job_id: str) -> bool:
        """Whether an index has no workflow, and is in a pack or may yet be."""
        if await self._look_up(job_id):
            return False
        if await self.packs.find(job_id):
            return True
        array = job_id.rpartition(".")[0]
        return bool(await self._to_come(job_id) and (await envelope_of(self._client, array)).spec.pack)

    async def _unless_cancelled(self, record: JobRecord) -> JobRecord:
        """Show a cancellation that waits in an index's array for the index to become a job."""
        array = record.id.rpartition(".")[0]
        if record.state.is_final or record.state is State.RUNNING or record.waits_for == "pack":
            return record
        if not (spec := (await envelope_of(self._client, array)).spec).pack:
            return record
        with logging_failures(f"{array} did not answer", TimeoutError, UnavailableError, level=logging.INFO):
            cancellers = (await asyncio.wait_for(self.cancellations(array), _ANSWER_SECONDS)).cancellers
            if (position := spec.index_ranges.position_of(record.index or 0)) in cancellers:
                return record.but(state=State.CANCELLED, message=None, cancelled_by=cancellers[position])
        return record

    async def cancellations(self, array: str) -> Cancellations:
        noted: Cancellations = await self.pool.query(array, names.CANCELLED_QUERY, Cancellations)
        return noted

    async def _unmade_member(self, job_id: str) -> Envelope | None:
        """Return the envelope of an index that can be cancelled before its array comes to it."""
        from mulligan.engine.array.machine import member_envelope

        if await self._look_up(job_id) or not (record := await self._to_come(job_id)):
            return None
        array = await self.record(array_id := job_id.rpartition(".")[0])
        envelope = await envelope_of(self._client, array_id)
        assert isinstance(array, ArrayRecord) and record.index is not None
        ahead = (array.index_ranges.position_of(record.index) or 0) - array.started
        if envelope.spec.pack or ahead > _MOST_CANCELLED_AHEAD:
            return None
        return member_envelope(envelope, array, time.time()).but(index=record.index)

    async def require(self, job_id: str) -> None:
        """Raise for an unknown job as `find` does, but accept an index in a pack, or yet to come."""
        if not (
            await self._look_up(job_id) or await self._to_come(job_id) or await self.packs.record(job_id)
        ):
            await self.find(job_id)

    async def record(self, job_id: str) -> Record:
        found = await self._look_up(job_id)
        if not found and (index := await self.packs.record(job_id) or await self._to_come(job_id)):
            return await self._unless_cancelled(index)
        found = found or await self.find(job_id)
        return await self._read(found, _RECORD_TYPES[found.workflow_type])

    async def record_of_run(self, run: WorkflowExecution) -> JobRecord:
        """Read the record of a job that a list has found, which saves looking it up."""
        try:
            return await self._read(run, JobRecord)
        except RPCError as error:
            if not rpc.is_gone(error):
                raise
        return await self.one_job(run.id)

    async def _read(self, found: WorkflowExecution, kind: type[R]) -> R:
        if not rpc.is_going(found):
            return await self._final_record(found.id, kind, found.run_id)
        try:
            record: R = await self.pool.query(found.id, names.RECORD_QUERY, kind)
        except NoWorkerError:
            # The time-skipping server drops a query that meets its run's end.
            latest = await rpc.describe(self._client, found.id)
            if not latest or (rpc.is_going(latest) and latest.run_id == found.run_id):
                raise
            return await self._read(latest, kind)
        return record

    async def pack_of(self, job_id: str) -> str | None:
        """Return the pack that an index is in, unless it has a workflow of its own."""
        if not names.split_index_id(job_id) or await self._look_up(job_id):
            return None
        return found.pack.id if (found := await self.packs.find(job_id)) else None

    async def _read_pack(self, pack_id: str, waits: bool) -> PackRecord:
        return await (
            self._final_record(pack_id, PackRecord)
            if waits
            else self._read(await self.find(pack_id), PackRecord)
        )

    async def whole_record(self, job_id: str) -> JobRecord:
        """Read a job's record, which for a pack also has its indices' attempts."""
        return await (self._read_pack(job_id, False) if names.is_pack_id(job_id) else self.one_job(job_id))

    async def one_job(self, job_id: str) -> JobRecord:
        record = await self.record(job_id)
        if isinstance(record, ArrayRecord):
            raise InputError(f"{job_id} is an array. Name one of its jobs, such as {record.job_id(0)}.")
        return record

    async def wait(self, job_id: str) -> Record:
        workflow_type = self.pool.just_started.pop(str(job_id), None)
        began = time.monotonic()
        while not workflow_type:
            if found := await self._look_up(job_id):
                workflow_type = found.workflow_type
            elif (record := await self.record(job_id)).state.is_final:
                return record
            elif (packed := await self.packs.find(job_id)) and not packed.has_left:
                await self.packs.wait_a_while(packed.pack.id, time.monotonic() - began)
            else:
                await asyncio.sleep(_LEAVING_SECONDS if packed else _TO_COME_SECONDS)
        return await self._final_record(job_id, _RECORD_TYPES[workflow_type])

    async def _final_record(self, job_id: str, kind: type[R], run_id: str | None = None) -> R:
        """Wait for the record of the given run, or else of the latest, which may be a retry."""
        record: R | None
        try:
            record = await self._client.get_workflow_handle(job_id, run_id=run_id, result_type=kind).result()
        except WorkflowFailureError as error:
            if isinstance(error.cause, ApplicationError):
                if not error.cause.details:
                    raise InputError(f"{job_id}: {error.cause.message}") from None
                return cast(R, kind.model_validate(error.cause.details[0]))
            record = await self._record_of_cancelled(await self.find(job_id), kind)
        return record or await self._record_of_terminated(job_id, kind)

    async def _record_of_cancelled(self, run: WorkflowExecution, kind: type[R]) -> R | None:
        if await run.memo_value(names.RECORD_IS_CUT_MEMO, False):
            with logging_failures(f"Could not read all of {run.id}", UnavailableError, level=logging.INFO):
                return cast(R, await self.pool.query(run.id, names.RECORD_QUERY, kind))
        return await run.memo_value(names.RECORD_MEMO, None, type_hint=kind)

    async def _record_of_terminated(self, job_id: str, kind: type[R]) -> R:
        """Read a terminated job's record. If the server ended it for its last task, no query can answer."""
        from mulligan.engine.array.machine import ArrayMachine
        from mulligan.engine.job.machine import JobMachine

        closing = self._client.get_workflow_handle(job_id).fetch_history_events(
            event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT
        )
        ends = [event.workflow_execution_terminated_event_attributes async for event in closing]
        cause = next((end.reason for end in ends if end.identity == _SERVER_IDENTITY), None)
        if cause is None:
            try:
                last: R = await self.pool.query(job_id, names.RECORD_QUERY, kind)
                return cast(R, last.but(state=State.CANCELLED, message=_TERMINATED))
            except NoWorkerError:
                raise
            except UnavailableError as error:
                cause = str(error)
        envelope, began = (
            await envelope_of(self._client, job_id),
            (await self.find(job_id)).start_time.timestamp(),
        )
        first = (
            ArrayMachine(job_id, envelope, began).record
            if envelope.is_array
            else JobMachine(job_id, envelope, began).whole_record
        )
        message = f"{_TERMINATED} This record lacks what its last run did. The cause: {cause.rstrip('.')}."
        return cast(R, first.but(state=State.CANCELLED, message=message))

    async def cancel(self, job_ids: Sequence[str]) -> list[bool]:
        """Cancel jobs, starting with the last, which may still wait. Return False for each that had ended."""

        async def cancel(job_id: str) -> bool:
            if found := await rpc.describe(self._client, job_id):
                return rpc.is_going(found) and await rpc.cancel_job(self._client, job_id, by)
            if await self._is_in_packed_array(job_id):
                packed.append(job_id)
                return True
            if envelope := await self._unmade_member(job_id):
                notice = Notice(job=job_id, attempt=0, kind="cancel", by=by)
                return await rpc.start_job(self._client, job_id, envelope, notice)
            return await rpc.cancel_job(self._client, job_id, by)

        by, packed = this_person(), list[str]()
        were_open = (await for_each(reversed(job_ids), cancel))[::-1]
        of_packed = dict(zip(packed, await cancel_indices(self, packed, by), strict=True))
        return [of_packed.get(job, was_open) for job, was_open in zip(job_ids, were_open, strict=True)]

    async def cancel_set(self, job_set: str, queue: str | None, job_ids: Sequence[str]) -> None:
        """Cancel a set. The pool first drops its waiting jobs, so none starts while the rest are told."""
        by = this_person()
        await rpc.tell_pool(self._client, self.pool.name, [CancelSet(queue=queue, job_set=job_set, by=by)])
        await paced(self._client, job_ids[::-1], lambda job: rpc.cancel_job(self._client, job, by))

    async def reprioritize(self, job_ids: Sequence[str], priority: float) -> list[bool]:
        """Set the jobs' priority. Return False for each job that had already ended."""
        await self.pool.check_release()
        by = this_person()
        return await self._change(job_ids, lambda job: rpc.reprioritize_job(self._client, job, priority, by))

    async def _change(self, job_ids: Sequence[str], change: Callable[[str], Awaitable[bool]]) -> list[bool]:
        async def reach(job_id: str) -> bool:
            workflow = await workflow_for(self, job_id) if names.split_index_id(job_id) else job_id
            return bool(workflow and await change(workflow))

        return await paced(self._client, job_ids, reach)

    async def set_time_limit(self, job_ids: Sequence[str], seconds: float) -> list[bool]:
        """Give jobs another time limit. Return False for each job that had already ended."""

        async def refuse_pod(job_id: str) -> None:
            record = await self.record(job_id)
            if (
                record.state is State.RUNNING
                and record.attempts
                and record.attempts[-1].runtime is Runtime.POD
            ):
                raise InputError(
                    f"{job_id} runs as a pod, whose deadline is fixed. Nothing was changed. "
                    "If it runs out of time, use `mulligan retry --time-limit`."
                )

        await self.pool.check_release()
        await for_each(job_ids, refuse_pod)
        return await self._change(job_ids, lambda job: rpc.set_time_limit(self._client, job, seconds))

    async def requeue(self, job_ids: Sequence[str]) -> list[str]:
        """Stop the running attempts, and return their jobs. An array stands for its jobs."""

        async def requeue(job_id: str) -> bool:
            if not (found := await self._look_up(job_id)):
                is_running = (await self.record(job_id)).state is State.RUNNING
                if not (is_running and (workflow := await workflow_for(self, job_id))):
                    return False
                found, job_id = await self.find(workflow), workflow
            if not (rpc.is_going(found) and search_attributes.state_of(found) is State.RUNNING):
                return False
            attempt = found.typed_search_attributes.get(search_attributes.ATTEMPTS) or 0
            notice = Notice(job=job_id, attempt=attempt, kind="drain", by=this_person())
            return await rpc.if_open(
                self._client.get_workflow_handle(job_id).signal(names.ANSWER_SIGNAL, notice)
            )

        members: dict[str, None] = {}
        for job_id, found in zip(job_ids, await for_each(job_ids, self._look_up), strict=True):
            if found and found.workflow_type == names.ARRAY_WORKFLOW:
                search, running = (
                    JobSearch(await self.pool_of(found.id)),
                    Selection(array=found.id, unfinished=True),
                )
                members |= {each.id: None async for each in search.listings(running)}
            else:
                members[job_id] = None
        return list(compress(members, await for_each(members, requeue)))

    async def clear_cooldowns(self, templates: Sequence[tuple[str, str]]) -> None:
        """End the cooldowns of templates, given by queue and name. Jobs that they delay go on at once."""
        await rpc.tell_pool(
            self._client,
            self.pool.name,
            [ClearCooldown(queue=queue, template=name) for queue, name in templates],
        )
        for queue in dict.fromkeys(queue for queue, _ in templates):
            cleared = [name for each, name in templates if each == queue]
            sleepers = [job.id async for job in self.search.listings(Selection(queue, state=State.BACKOFF))]
            await rpc.signal_each(self._client, sleepers, names.END_COOLDOWN_SIGNAL, cleared)
