"""Lists jobs from Temporal's visibility index."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError

from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.selection import Listing as Listing
from mulligan.client.internal.jobs.selection import Selection as Selection
from mulligan.client.internal.pool.client import PoolClient, quoted
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.state import State

_INDEX_SECONDS = 10.0
# A page may hold jobs that the selection does not include, so a small limit does not make it smaller.
_SMALLEST_PAGE, _LARGEST_PAGE = 100, 1_000
_SELECTED_BY = (search_attributes.NAME, search_attributes.QUEUE, search_attributes.JOB_SET)


class JobSearch:
    def __init__(self, pool: PoolClient) -> None:
        self._pool = pool
        self._client = pool.client

    async def until_listed(self, job_ids: Sequence[str]) -> None:
        """Give Temporal's index a moment to catch up, so that a command on the job set finds these jobs."""
        missing = set(job_ids[-100:])
        give_up = time.monotonic() + _INDEX_SECONDS
        while missing and time.monotonic() < give_up:
            # A count would not do, since one job may have several runs.
            query = f"WorkflowId IN ({', '.join(map(quoted, missing))})"
            missing -= {found.id async for found in self._client.list_workflows(query)}
            if missing:
                await asyncio.sleep(0.1)

    async def user_of_policy(self, policy: str) -> str | None:
        async for found, _ in self.runs(Selection(unfinished=True)):
            if await found.memo_value(names.POLICY_MEMO, None) == policy and await rpc.is_open(
                self._client, found.id
            ):
                return found.id
        return None

    async def user_of_queue(self, queue: str) -> str | None:
        async for job in self.listings(Selection(queue=queue, unfinished=True)):
            if await rpc.is_open(self._client, job.id):
                return job.id
        return None

    async def listings(self, selection: Selection, most: int | None = None) -> AsyncIterator[Listing]:
        """Yield unfinished jobs first, then the latest. Temporal's index may lag a moment behind."""
        async for _, job in self.runs(selection, most):
            yield job

    async def arrays(self, selection: Selection) -> list[str]:
        """List the ids of the arrays that a selection may have jobs of. An array is older than its jobs."""
        query = selection._replace(submitted_since=None).query(self._pool.name)
        found = self._client.list_workflows(f"{query} AND WorkflowType = '{names.ARRAY_WORKFLOW}'")
        return list(dict.fromkeys([each.id async for each in found]))

    async def listing_of(self, found: WorkflowExecution) -> Listing:
        known = found.typed_search_attributes
        job = Listing(
            id=found.id,
            name=search_attributes.unescaped(known.get(search_attributes.NAME)),
            queue=search_attributes.unescaped(known.get(search_attributes.QUEUE)),
            job_set_id=search_attributes.unescaped(known.get(search_attributes.JOB_SET)),
            state=search_attributes.state_of(found),
            is_array=found.workflow_type == names.ARRAY_WORKFLOW,
            attempt_count=known.get(search_attributes.ATTEMPTS) or 0,
            last_category=search_attributes.unescaped(known.get(search_attributes.CATEGORY)),
            submitted_at=await found.memo_value(names.SUBMITTED_MEMO, found.start_time),
            submitted_by=await found.memo_value(names.SUBMITTER_MEMO, None),
            ended_at=found.close_time,
        )
        if any(search_attributes.may_be_cut(known.get(key)) for key in _SELECTED_BY):
            return await self._with_whole_names(job)
        return job

    async def _with_whole_names(self, job: Listing) -> Listing:
        """Read a listing's whole names from its input. If that is gone or invalid, they match nothing."""
        try:
            with suppress(InputError):
                record = first_record(job.id, await envelope_of(self._client, job.id), 0)
                return job.but(name=record.name, queue=record.queue, job_set_id=record.job_set_id)
        except RPCError as error:
            if not rpc.is_gone(error):
                raise
        return job.but(name=None, queue=None, job_set_id=None)

    async def _with_submitter(self, job: Listing) -> Listing:
        """Add the submitter from the job's input, which is the only place where some stored jobs have it."""
        with suppress(InputError):
            return job.but(submitted_by=(await envelope_of(self._client, job.id)).submitted_by)
        return job

    async def runs(
        self, selection: Selection, most: int | None = None, *, page: int | None = None
    ) -> AsyncIterator[tuple[WorkflowExecution, Listing]]:
        await self._pool.register_attributes()
        seen: set[str] = set()
        async for found in self._client.list_workflows(
            selection.query(self._pool.name),
            page_size=min(max(most or page or _LARGEST_PAGE, _SMALLEST_PAGE), _LARGEST_PAGE),
        ):
            if (
                found.id in seen
                or found.typed_search_attributes.get(search_attributes.POOL) != self._pool.name
            ):
                continue
            job = await self.listing_of(found)
            if selection.user and not job.submitted_by:
                job = await self._with_submitter(job)
            if selection.includes(job) and (not selection.state or await self._is_latest(found)):
                seen.add(found.id)
                yield found, job
                if len(seen) == most:
                    return

    async def _is_latest(self, run: WorkflowExecution) -> bool:
        """Whether a run is its job's latest. After a retry or reset, earlier runs stay listed too."""
        if (
            run.status is WorkflowExecutionStatus.RUNNING
            or search_attributes.state_of(run) is State.SUCCEEDED
        ):
            return True
        latest = await rpc.describe(self._client, run.id)
        return not latest or latest.run_id == run.run_id
