"""Reads what a pool's jobs have held and used, from Temporal's index."""

import logging
import time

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
from mulligan.engine.job.people import user_of
from mulligan.engine.model import moment
from mulligan.engine.reports.accounts import Ledger, UsageGrouping, UsageReport, pilot_accounts
from mulligan.engine.reports.usage import JobUsage, nodes_of, usage_of


async def usage_report(jobs: JobClient, since: float, by: UsageGrouping) -> UsageReport:
    """Add up a period. One call gives a thousand ended jobs, and those without totals are read singly."""
    client, ledger, unread, has_worker = jobs.pool.client, Ledger(since), 0, True

    def add(job: Listing, usage: JobUsage) -> None:
        name = {"queue": job.queue, "user": user_of(job.submitted_by), "template": usage.template}[by]
        ledger.add(name or "unknown", usage)

    async def read(run: WorkflowExecution, job: Listing) -> None:
        nonlocal unread, has_worker
        with logging_failures(f"Could not read {job.id}", MulliganError, RPCError, level=logging.INFO):
            if has_worker or not rpc.is_going(run):
                try:
                    record = await jobs.whole_record(job.id)
                except NoWorkerError:
                    has_worker = False
                    raise
                spec = (await envelope_of(client, job.id)).spec
                if usage := usage_of(
                    record, spec, run.close_time.timestamp() if run.close_time else time.time()
                ):
                    add(job.but(submitted_by=record.submitted_by), usage)
                return
        unread += 1

    others: list[tuple[WorkflowExecution, Listing]] = []
    async for run, job in jobs.search.runs(Selection(active_since=since)):
        if usage := await _kept_usage(run):
            add(job, usage)
        elif job.attempt_count:
            others.append((run, job))
    await for_each(others, lambda each: read(*each))
    pilots = {}
    if has_worker and await jobs.pool.has_worker():
        with logging_failures("Could not ask for the pilots that run", NoWorkerError, level=logging.INFO):
            pilots = {each.name: each for group in await jobs.pool.groups() for each in group.records}
    pilots |= {each.name: each async for each in jobs.pool.ended_pilots(since)}
    namespace = await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )
    return UsageReport(
        since=moment(since),
        visible_since=moment(time.time() - namespace.config.workflow_execution_retention_ttl.seconds),
        by=by,
        rows=ledger.accounts,
        total=ledger.total,
        unread_jobs=unread,
        pilots=pilot_accounts(pilots.values(), since),
    )


async def has_run_on(jobs: JobClient, node: str, run: WorkflowExecution | None, job: Listing) -> bool:
    if run and (usage := await _kept_usage(run)) and usage.nodes is not None:
        return node in usage.nodes
    return bool(job.attempt_count) and node in nodes_of(await jobs.whole_record(job.id))


async def _kept_usage(run: WorkflowExecution) -> JobUsage | None:
    return await run.memo_value(names.USAGE_MEMO, None, type_hint=JobUsage) if run.close_time else None
