"""Reads what a pool's jobs have held and used, from Temporal's index."""

import logging
import time
from collections.abc import AsyncIterator

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import WorkflowExecution
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Listing, Selection
from mulligan.client.internal.pool.queries import NoWorkerError
from mulligan.engine import names
from mulligan.engine.errors import MulliganError
from mulligan.engine.reports.usage import JobUsage, nodes_of, usage_of


class UsageReader:
    def __init__(self, jobs: JobClient) -> None:
        self._jobs = jobs
        # Jobs that have run, but whose records could not be had.
        self.unread = 0
        self._has_worker = True

    async def retention(self) -> float:
        """For how many seconds Temporal keeps a job that has ended."""
        client = self._jobs.pool.client
        found = await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace)
        )
        return found.config.workflow_execution_retention_ttl.seconds

    async def since(self, since: float) -> AsyncIterator[tuple[Listing, JobUsage]]:
        """One call gives a thousand ended jobs. Only the others, and those of 0.3.0, are read one by one."""
        others: list[tuple[WorkflowExecution, Listing]] = []
        async for run, job in self._jobs.search.runs(Selection(active_since=since)):
            if usage := await _kept_usage(run):
                yield job, usage
            elif job.attempt_count:
                others.append((run, job))
        for found in await for_each(others, lambda each: self._read(*each)):
            if found:
                yield found

    async def _read(self, run: WorkflowExecution, job: Listing) -> tuple[Listing, JobUsage] | None:
        with logging_failures(f"Could not read {job.id}", MulliganError, RPCError, level=logging.INFO):
            if self._has_worker or not rpc.is_going(run):
                try:
                    record = await self._jobs.whole_record(job.id)
                except NoWorkerError:
                    self._has_worker = False
                    raise
                spec = (await envelope_of(self._jobs.pool.client, job.id)).spec
                usage = usage_of(record, spec, run.close_time.timestamp() if run.close_time else time.time())
                return (job.but(submitted_by=record.submitted_by), usage) if usage else None
        self.unread += 1
        return None


async def has_run_on(jobs: JobClient, node: str, run: WorkflowExecution, job: Listing) -> bool:
    if (usage := await _kept_usage(run)) and usage.nodes is not None:
        return node in usage.nodes
    return bool(job.attempt_count) and node in nodes_of(await jobs.whole_record(job.id))


async def _kept_usage(run: WorkflowExecution) -> JobUsage | None:
    return await run.memo_value(names.USAGE_MEMO, None, type_hint=JobUsage) if run.close_time else None
