"""The real workflows on the time-skipping server, with scripted nodes. `Fleet` is its public face."""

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
from typing import Any, Literal, TypeVar

from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInstance,
    WorkflowInterceptorClassInput,
)

from mulligan.activities.control.pool import PoolActivities
from mulligan.activities.control.pool_runs import tell_or_start_pool
from mulligan.activities.control.registry import control_activities
from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import add_attributes
from mulligan.client.internal.pool.converter import CONVERTER
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.errors import UnavailableError
from mulligan.engine.job.record import Record
from mulligan.engine.pool.messages import NodeUpdate
from mulligan.engine.simulation.ramped_node import RampedNode
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import MEMORY
from mulligan.testing._scripted_groups import ScriptedGroup
from mulligan.testing._scripted_nodes import Behaviour, ScriptedNodes
from mulligan.worker.control_worker import control_workers, running
from mulligan.worker.node_agent import call_worker

_REAL_SECONDS = 90

T = TypeVar("T")


class WorkflowTasks(Interceptor):
    """Counts workflow tasks, and keeps a fault of the time-skipping server from hanging a test.

    That server refuses a task that cancels a timer which fired while the task ran, and then skips no more
    time. So on every worker with this interceptor, a cancelled timer still fires, and the SDK ignores that.
    """

    def __init__(self) -> None:
        self.count = 0

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        watch = self._watch

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                # No interceptor sees timers, but a workflow's event loop is the instance that runs its tasks.
                instance = asyncio.get_running_loop()
                assert isinstance(instance, WorkflowInstance)
                watch(instance)
                return await super().execute_workflow(input)

        return Inbound

    def _watch(self, instance: Any) -> None:
        activate = instance.activate

        def activate_keeping_timers(activation: Any) -> Any:
            self.count += 1
            completion = activate(activation)
            commands = completion.successful.commands
            for position in reversed(range(len(commands))):
                if commands[position].HasField("cancel_timer"):
                    del commands[position]
            return completion

        instance.activate = activate_keeping_timers


class ScriptedSubmitter(Submitter):
    async def _stage_files(self, bundle: Bundle, config: Config, on_progress: object) -> list[Written]:
        """Stage nothing, since no script reads or writes a file."""
        return bundle.jobs

    def _store(self, config: Config) -> None:
        """Use no store, so that every job follows its script, though it has `cache`."""

    async def _key(self) -> None:
        """Use no key, so that a script sees a job's variables, whatever keys its author has."""


class ScriptedPool:
    def __init__(self, environment: WorkflowEnvironment, nodes: ScriptedNodes, tasks: WorkflowTasks) -> None:
        self._environment = environment
        self._sequence = count(1)
        self.specs: dict[str, NodeSpec] = {}
        self.groups: dict[str, ScriptedGroup] = {}
        self.group_workers = AsyncExitStack()
        self.client: Client = environment.client
        self.pool = PoolClient(self.client, names.DEFAULT_POOL)
        self.pool.has_attributes = True
        self.jobs = JobClient(self.pool)
        self.nodes = nodes
        self.tasks = tasks

    async def load(self, bundle: Bundle) -> list[str]:
        """Apply a bundle, add its nodes, and submit its jobs. Return the jobs' ids."""
        if bundle.change.documents:
            await self.pool.change(bundle.change)
        for node in bundle.nodes:
            await self.add_node(node)
        submitter = ScriptedSubmitter(self.pool)
        await submitter.send(submissions := await submitter.prepare(bundle, now=await self.now()))
        return [each.id for each in submissions]

    async def add_node(self, spec: NodeSpec) -> None:
        self.specs[spec.name] = spec
        self.nodes.away.discard(spec.name)
        self.nodes.memory.nodes[spec.name] = RampedNode(spec.resources.get(MEMORY, 0))
        if spec.lifetime:
            self.nodes.drains_at[spec.name] = spec.lifetime.drains_at
        await self._announce(spec, "up")

    async def add_group(self, spec: NodeSpec) -> None:
        group = self.groups[spec.name] = ScriptedGroup(spec, self.now, self.add_node)
        worker = call_worker(
            self.client,
            names.node_task_queue(self.pool.name, spec.name),
            [group.start, group.stop, group.look_up],
        )
        serving = asyncio.create_task(worker.run())
        self.group_workers.push_async_callback(lambda: asyncio.gather(worker.shutdown(), serving))
        await self._announce(spec, "up")

    async def lose_pilots(self, group: str) -> None:
        for name in (pilots := self.groups[group].running):
            await self.nodes.lose(name)
        await rpc.tell_pool(self.client, self.pool.name, [await self.groups[group].end(pilots)])

    async def lose_node(self, name: str) -> None:
        await self._announce(self.specs[name], "away")
        await self.nodes.lose(name)

    async def _announce(self, spec: NodeSpec, state: Literal["up", "away"]) -> None:
        update = NodeUpdate(
            sequence=next(self._sequence),
            state=state,
            spec=spec,
            address=spec.name,
        )
        await tell_or_start_pool(self.client, self.pool.name, [update])

    async def now(self) -> float:
        return (await self._environment.get_current_time()).timestamp()

    async def skip(self, seconds: float) -> None:
        """Skip time. The server moves from timer to timer, and only while no workflow has work to do."""
        days, rest = divmod(seconds, 86400)
        # One call has half a real minute.
        for step in [86400] * int(days) + [rest]:
            await self._environment.sleep(timedelta(seconds=step))
        if error := self.nodes.script_error:
            raise error

    async def record(self, job: str) -> Record:
        return await self.jobs.record(job)

    async def until(
        self, look: Callable[[], Awaitable[T]], holds: Callable[[T], object] = bool, *, step: float = 0
    ) -> T:
        """Look until the condition holds, and skip `step` seconds between looks."""
        async with asyncio.timeout(_REAL_SECONDS):
            while not holds(seen := await look()):
                await asyncio.sleep(0.02)
                if step:
                    await self.skip(step)
        return seen

    async def finish(self, jobs: Sequence[str], *, step: float = 0) -> list[Record]:
        for job in jobs:
            await self.until(partial(rpc.is_open, self.client, job), lambda is_open: not is_open, step=step)
        return await for_each(jobs, self.record)


@asynccontextmanager
async def scripted_pool(
    script: Callable[[AttemptRequest], Behaviour],
    effects: Callable[[Client], PoolActivities] = PoolActivities,
) -> AsyncIterator[ScriptedPool]:
    """Run a scripted pool. Time is skipped only on request, or the server would run years ahead."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    try:
        environment = await WorkflowEnvironment.start_time_skipping(
            data_converter=CONVERTER,
            test_server_existing_path=shutil.which("temporal-test-server", path=search_path),
        )
    except RuntimeError as error:
        raise UnavailableError(
            f"cannot start Temporal's time-skipping server ({str(error)[:300]}). "
            "Where it cannot be downloaded, put `temporal-test-server` on PATH."
        ) from None
    async with environment:
        client = environment.client
        await add_attributes(client)
        nodes, tasks = ScriptedNodes(client, script), WorkflowTasks()
        workers = control_workers(
            client,
            names.DEFAULT_POOL,
            [
                *control_activities(client, effects(client)),
                nodes.begin,
                nodes.retime,
                nodes.memory.look,
                nodes.memory.forget,
            ],
            [tasks, nodes],
        )
        with environment.auto_time_skipping_disabled():
            scripted = ScriptedPool(environment, nodes, tasks)
            async with running(workers), scripted.group_workers:
                yield scripted
