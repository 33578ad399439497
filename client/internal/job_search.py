"""Lists jobs from Temporal's visibility index."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from mulligan.activities.temporal import rpc, search_attributes
from mulligan.client.internal.pool import PoolClient, quoted
from mulligan.engine import names
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment

_INDEX_SECONDS = 10.0


class Listing(Model):
    """One line of `ls`. This is JSON that users read."""

    id: str
    name: str | None
    queue: str | None
    job_set_id: str | None
    state: State
    is_array: bool
    attempt_count: int
    last_category: str | None
    submitted_at: Moment


class Selection(NamedTuple):
    queue: str | None = None
    job_set: str | None = None
    name: str | None = None
    state: State | None = None
    unfinished: bool = False
    array: str | None = None


class JobSearch:
    def __init__(self, pool: PoolClient) -> None:
        self._pool = pool
        self._client = pool.client

    async def until_listed(self, job_ids: Sequence[str]) -> None:
        """Gives Temporal's index a moment to catch up, so that a command on the job set finds these."""
        latest = set(job_ids[-100:])
        query = f"WorkflowId IN ({', '.join(map(quoted, latest))})"
        give_up = time.monotonic() + _INDEX_SECONDS
        while latest and time.monotonic() < give_up:
            if (await self._client.count_workflows(query)).count >= len(latest):
                return
            await asyncio.sleep(0.1)

    async def user_of_policy(self, policy: str) -> str | None:
        async for found in self._search(Selection(unfinished=True)):
            if await found.memo_value(names.POLICY_MEMO, None) == policy and await rpc.is_open(
                self._client, found.id
            ):
                return found.id
        return None

    async def user_of_queue(self, queue: str) -> str | None:
        async for found in self._search(Selection(queue=queue, unfinished=True)):
            if await rpc.is_open(self._client, found.id):
                return found.id
        return None

    async def listings(self, selection: Selection, most: int | None = None) -> AsyncIterator[Listing]:
        """Unfinished jobs first, then the latest. Temporal's index may lag a moment behind."""
        async for found in self._search(selection, most):
            known = found.typed_search_attributes
            yield Listing(
                id=found.id,
                name=search_attributes.unescaped(known.get(search_attributes.NAME)),
                queue=search_attributes.unescaped(known.get(search_attributes.QUEUE)),
                job_set_id=search_attributes.unescaped(known.get(search_attributes.JOB_SET)),
                state=search_attributes.state_of(found),
                is_array=found.workflow_type == names.ARRAY_WORKFLOW,
                attempt_count=known.get(search_attributes.ATTEMPTS) or 0,
                last_category=search_attributes.unescaped(known.get(search_attributes.CATEGORY)),
                submitted_at=await found.memo_value(names.SUBMITTED_MEMO, found.start_time),
            )

    async def _search(
        self, selection: Selection, most: int | None = None
    ) -> AsyncIterator[WorkflowExecution]:
        await self._pool.register_attributes()
        wanted = {
            search_attributes.POOL: self._pool.name,
            search_attributes.QUEUE: selection.queue,
            search_attributes.JOB_SET: selection.job_set,
            search_attributes.NAME: selection.name,
        }
        clauses = [
            f"{key.name} = {quoted(search_attributes.escaped(value)[:255])}"
            for key, value in wanted.items()
            if value is not None
        ]
        is_open = selection.unfinished or (selection.state and not selection.state.is_final)
        clauses.append("ExecutionStatus = 'Running'" if is_open else "ExecutionStatus != 'ContinuedAsNew'")
        if selection.array:
            clauses.append(f"WorkflowId STARTS_WITH {quoted(selection.array + '.')}")
        if selection.state:
            terminated = " OR ExecutionStatus = 'Terminated'" * (selection.state is State.CANCELLED)
            clauses.append(f"({search_attributes.STATE.name} = '{selection.state}'{terminated})")
        seen: set[str] = set()
        async for found in self._client.list_workflows(
            " AND ".join(clauses), page_size=min(most or 1000, 1000)
        ):
            if found.id not in seen and (not selection.state or await self._is_latest(found)):
                seen.add(found.id)
                yield found
                if len(seen) == most:
                    return

    async def _is_latest(self, run: WorkflowExecution) -> bool:
        """A job that was retried has several runs, and the earlier ones stay listed as they ended."""
        if run.status not in (WorkflowExecutionStatus.FAILED, WorkflowExecutionStatus.CANCELED):
            return True
        latest = await rpc.describe(self._client, run.id)
        return not latest or latest.run_id == run.run_id
