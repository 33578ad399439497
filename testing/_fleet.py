"""A pool of scripted nodes, run by the real workflows on the time-skipping server."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, TypeVar

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from mulligan.activities import calls
from mulligan.activities.control import ControlActivities
from mulligan.client._connect import add_attributes
from mulligan.client._jobs import JobClient, prepare
from mulligan.client._pool import PoolClient
from mulligan.engine import names
from mulligan.engine.job.record import JobRecord
from mulligan.engine.model import moment
from mulligan.engine.pool.messages import NodeNews
from mulligan.engine.spec.documents import Bundle
from mulligan.engine.spec.node import NodeSpec
from mulligan.testing._scripted import Script, ScriptedAttempts
from mulligan.worker.control import control_workers, running

_REAL_SECONDS = 90

T = TypeVar("T")


class Fleet:
    def __init__(self, environment: WorkflowEnvironment, script: Script, resources: AsyncExitStack) -> None:
        self._environment = environment
        self._resources = resources
        self._workers: dict[str, Worker] = {}
        self._sequence = count(1)
        self.client: Client = environment.client
        self.pool = PoolClient(self.client, names.DEFAULT_POOL)
        self.jobs = JobClient(self.pool)
        self.attempts = ScriptedAttempts(self.client, script)

    async def load(self, bundle: Bundle) -> list[str]:
        """Applies, adds the nodes, and submits. Returns the jobs' ids."""
        if bundle.change.documents:
            await self.pool.change(bundle.change)
        for node in bundle.nodes:
            await self.add_node(node)
        now = moment(int(await self.now()))
        submissions = prepare(self.pool.name, [spec for spec, _ in bundle.jobs])
        await calls.for_each(
            submissions,
            lambda each: calls.start_job(self.client, each.id, each.envelope.but(submitted_at=now)),
        )
        return [each.id for each in submissions]

    async def add_node(self, spec: NodeSpec) -> None:
        task_queue = names.node_task_queue(self.pool.name, spec.name)
        worker = Worker(
            self.client, task_queue=task_queue, activities=[self.attempts.run, self.attempts.stop]
        )
        self._workers[spec.name] = worker
        await self._resources.enter_async_context(running([worker]))
        await self._announce(spec, "up")

    async def lose_node(self, spec: NodeSpec) -> None:
        await self._announce(spec, "away")
        await self._workers.pop(spec.name).shutdown()

    async def _announce(self, spec: NodeSpec, state: Literal["up", "away"]) -> None:
        news = NodeNews(sequence=next(self._sequence), state=state, spec=spec, address=spec.name)
        await calls.tell_pool(self.client, self.pool.name, [news])

    async def now(self) -> float:
        return (await self._environment.get_current_time()).timestamp()

    async def skip(self, seconds: float) -> None:
        """Time stands still while an attempt runs, so release those first."""
        await self._environment.sleep(timedelta(seconds=seconds))

    async def record(self, job: str) -> JobRecord:
        record = await self.jobs.record(job)
        assert isinstance(record, JobRecord)
        return record

    async def until(
        self, look: Callable[[], Awaitable[T]], holds: Callable[[T], object] = bool, *, step: float = 0
    ) -> T:
        """Looks until the condition holds, and skips `step` seconds between looks."""
        async with asyncio.timeout(_REAL_SECONDS):
            while not holds(seen := await look()):
                await asyncio.sleep(0.02)
                if step:
                    await self.skip(step)
        return seen

    async def finish(self, jobs: Sequence[str], *, step: float = 0) -> list[JobRecord]:
        for job in jobs:
            await self.until(partial(calls.is_open, self.client, job), lambda is_open: not is_open, step=step)
        return await calls.for_each(jobs, self.record)


@asynccontextmanager
async def scripted_fleet(
    script: Script, effects: Callable[[Client], ControlActivities] = ControlActivities
) -> AsyncIterator[Fleet]:
    """Time is skipped only on request. Left to itself, the server runs years ahead of an idle pool."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = await WorkflowEnvironment.start_time_skipping(
        data_converter=pydantic_data_converter,
        test_server_existing_path=shutil.which("temporal-test-server", path=search_path),
    )
    async with environment, AsyncExitStack() as resources:
        resources.enter_context(environment.auto_time_skipping_disabled())
        await add_attributes(environment.client)
        workers = control_workers(environment.client, names.DEFAULT_POOL, effects(environment.client).all())
        await resources.enter_async_context(running(workers))
        yield Fleet(environment, script, resources)
