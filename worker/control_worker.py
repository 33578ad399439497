"""The control worker: it runs a pool's workflows."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import cache
from importlib.metadata import version
from typing import Any, NoReturn

from temporalio.client import Client
from temporalio.worker import (
    Interceptor,
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkflowInterceptorClassInput,
)

from mulligan.activities.control.registry import control_activities
from mulligan.activities.control.webhook_backlogs import BacklogActivities
from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.activities.tasks import background, restart_on_failure
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.errors import CodecError
from mulligan.engine.model import build_models
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.protocol import ProtocolError
from mulligan.engine.spec.config import Config
from mulligan.worker.pool_monitor import PoolMonitor
from mulligan.worker.terminated_jobs import TerminatedJobs
from mulligan.worker.webhook_jobs import IndexedJobs
from mulligan.workflows.array import ArrayWorkflow
from mulligan.workflows.config import ConfigWorkflow
from mulligan.workflows.details import DetailsOnDemand
from mulligan.workflows.job import JobNumberWorkflow, JobWorkflow
from mulligan.workflows.job_set import JobSetWorkflow
from mulligan.workflows.node_queries import CheckupWorkflow, InsideWorkflow, LogWorkflow
from mulligan.workflows.pilots import PilotWorkflow
from mulligan.workflows.pool import PoolWorkflow, ResyncWorkflow
from mulligan.workflows.round import RoundWorkflow
from mulligan.workflows.sessions import ClusterWorkflow, MemoryUseWorkflow, NodeWorkflow
from mulligan.workflows.snapshots import SnapshotPartWorkflow
from mulligan.workflows.webhook import KNOWN_CONFIG, LEARN_CONFIG, WebhookWorkflow
from mulligan.workflows.webhook_backlog import WebhookBacklogWorkflow

JOB_WORKFLOWS: list[type] = [
    JobWorkflow,
    ArrayWorkflow,
    JobSetWorkflow,
    NodeWorkflow,
    CheckupWorkflow,
    ClusterWorkflow,
    ConfigWorkflow,
    InsideWorkflow,
    LogWorkflow,
    MemoryUseWorkflow,
    JobNumberWorkflow,
    PilotWorkflow,
]
POOL_WORKFLOWS: list[type] = [PoolWorkflow, RoundWorkflow, ResyncWorkflow, SnapshotPartWorkflow]
WEBHOOK_WORKFLOWS: list[type] = [WebhookWorkflow, WebhookBacklogWorkflow]
# A job holds a task slot while its message waits in the outbox, so this is also the largest batch. More
# slots only deepen the server's queue, until tasks time out.
_JOB_TASKS_AT_ONCE = 40
_CACHED_JOBS = 2_000
# Each end holds a slot while it waits in the outbox.
_WEBHOOK_ACTIVITIES_AT_ONCE = 512
# More would only take turns at the interpreter.
_THREADS = 4
_FATAL = (CodecError, ProtocolError)


class ConfigSharing(Interceptor):
    def __init__(self, webhooks: WebhookActivities) -> None:
        self._webhooks = webhooks

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[KNOWN_CONFIG] = lambda: self._webhooks.config
        input.unsafe_extern_functions[LEARN_CONFIG] = self._webhooks.learn


@cache
def build_id() -> str:
    """Name the code that a worker runs. By default the SDK hashes every module, which takes 0.1 s."""
    return f"mulligan-{version('mulligan')}"


def webhook_worker(client: Client, pool: str, webhooks: WebhookActivities) -> Worker:
    """Make a worker for webhooks alone, so that an endpoint which hangs holds up nothing else."""
    build_models()
    jobs = IndexedJobs(JobClient(PoolClient(client, pool)))
    backlogs = BacklogActivities(client, pool, jobs, webhooks.handed_over)
    return Worker(
        client,
        build_id=build_id(),
        task_queue=names.webhook_task_queue(pool),
        workflows=WEBHOOK_WORKFLOWS,
        activities=[backlogs.hand_over, backlogs.look_at_set, webhooks.send_message],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
        max_concurrent_workflow_tasks=4,
        max_concurrent_activities=_WEBHOOK_ACTIVITIES_AT_ONCE,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
    )


def control_workers(
    client: Client,
    pool: str,
    activities: Sequence[Callable[..., Any]] | None = None,
    interceptors: Sequence[Interceptor] = (),
) -> list[Worker]:
    """Make the workers. The pool has its own, or thousands of jobs would evict it from the cache."""
    build_models()
    effects = activities or control_activities(client)

    def worker(task_queue: str, workflows: list[type], tasks: int, cached: int) -> Worker:
        return Worker(
            client,
            build_id=build_id(),
            task_queue=task_queue,
            identity=names.worker_identity(client.identity, version("mulligan")),
            workflows=workflows,
            activities=effects,
            # The sandbox would cost cpu for every job. An import contract keeps clocks out of workflows.
            workflow_runner=UnsandboxedWorkflowRunner(),
            interceptors=[DetailsOnDemand(), *interceptors],
            max_concurrent_workflow_tasks=tasks,
            max_concurrent_local_activities=tasks * 2,
            max_cached_workflows=cached,
            workflow_task_executor=ThreadPoolExecutor(_THREADS),
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            graceful_shutdown_timeout=timedelta(seconds=2),
        )

    return [
        *(
            worker(task_queue, JOB_WORKFLOWS, _JOB_TASKS_AT_ONCE, _CACHED_JOBS)
            for task_queue in names.job_task_queues(pool)
        ),
        worker(names.pool_task_queue(pool, REVISION), POOL_WORKFLOWS, 10, 20),
    ]


@asynccontextmanager
async def running(workers: Sequence[Worker], *tasks: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run workers and tasks beside the body, which ends if any fails. The workers stop side by side."""
    async with AsyncExitStack() as stack:
        for worker in workers:
            await stack.enter_async_context(worker)
        await asyncio.sleep(0)
        try:
            async with background(*tasks):
                yield
        finally:
            await asyncio.gather(*(worker.shutdown() for worker in workers))


@asynccontextmanager
async def control_worker(
    client: Client, pool: str, webhooks: WebhookActivities
) -> AsyncIterator[TerminatedJobs]:
    """Run a control worker beside the body. When the body starts, the pool has no older revision's run."""
    # What is loaded by now lives as long as we do, so no collection need look at it again.
    gc.freeze()
    # Each workflow is thousands of objects, and most are gone within seconds.
    gc.set_threshold(20_000)
    is_ready, terminated = asyncio.Event(), TerminatedJobs(client, pool, webhooks)
    async with background(_serve(client, pool, webhooks, terminated, is_ready)):
        await is_ready.wait()
        yield terminated


async def _serve(
    client: Client,
    pool: str,
    webhooks: WebhookActivities,
    terminated: TerminatedJobs,
    is_ready: asyncio.Event,
) -> NoReturn:
    """Serve the pool, with new workers after each restore: cached workflows would silently ignore events."""
    monitor = PoolMonitor(client, pool, webhooks.learn)
    while True:
        # A restored configuration may be older than the one that was known.
        webhooks.config = Config()
        adopt_config = PoolClient(client, pool).adopt_config
        webhooks.learn(await restart_on_failure("Reading the configuration", adopt_config, *_FATAL))
        await terminated.look_back()
        activities = [*control_activities(client), webhooks.announce]
        workers = control_workers(client, pool, activities, [ConfigSharing(webhooks)])
        looking = restart_on_failure("The search for terminated jobs", terminated.keep_looking)
        async with running([*workers, webhook_worker(client, pool, webhooks)], looking):
            await monitor.check()
            is_ready.set()
            await restart_on_failure("The pool's monitor", monitor.check_until_restore, *_FATAL)
