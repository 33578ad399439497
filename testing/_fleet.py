"""The test kit. Its public names are permanent."""

import asyncio
import heapq
import os
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, Self

from temporalio.worker import Worker

from mulligan.activities.temporal import rpc
from mulligan.client import Client, Job, MulliganPlugin
from mulligan.client.internal.files.yaml_files import Source, read_files
from mulligan.client.internal.pool.client import PoolClient, pool_of_activity
from mulligan.client.internal.submit.submitter import Submitter, unscheduled
from mulligan.engine import names
from mulligan.engine.documents.bundle import Bundle, from_fields
from mulligan.engine.documents.python_job import Time, as_written, seconds_in
from mulligan.engine.errors import InputError, WaitTimeoutError
from mulligan.engine.job.record import Record
from mulligan.engine.model import moment
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.config import Change
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.node_group import NodeGroup
from mulligan.engine.spec.quantities import CPU, MEMORY
from mulligan.testing._scripted_pool import ScriptedPool, ScriptedSubmitter, scripted_pool
from mulligan.testing._scripts import Script, Scripted, Scripts

_NODE_DEFAULTS = {CPU: 8_000, MEMORY: 32 << 30}
_NODE_DISK = 1 << 40
_THREADS = 16
_WITHIN = "30d"
# A wait overshoots by this share of its length at most.
_STEP_SHARE = 0.1
_SHORTEST_STEP = 1.0
_LONGEST_STANDSTILL = 60


class _StorelessPool(PoolClient):
    async def change(self, change: Change) -> None:
        """Apply a change without its store, which the test's machine may lack."""
        await super().change(change.but(settings=change.settings and change.settings.but(store=None)))


class _ScriptedClient(Client):
    def __init__(self, scripted: ScriptedPool) -> None:
        super().__init__(scripted.client, pool=names.DEFAULT_POOL)
        self._scripted = scripted
        self._pool = _StorelessPool(self._pool.client, self._pool.name)
        self._pool.has_attributes = True

    async def logs(self, job_id: str, *, attempt: int | None = None, rank: int = 0) -> str:
        await self.get(job_id)
        return ""

    async def follow_logs(self, job_id: str, *, rank: int = 0) -> AsyncIterator[str]:
        yield await self.logs(job_id)

    def _submitter(self) -> Submitter:
        return ScriptedSubmitter(self._pool)

    async def _submit(self, bundle: Bundle, now: float | None = None) -> list[str]:
        if any(spec.schedule for spec, _ in bundle.jobs):
            raise InputError("schedule: the time-skipping server has no schedules. Test one run of the job.")
        return await super()._submit(bundle, await self._scripted.now())


class _ScriptedPlugin(MulliganPlugin):
    async def _pool_for(self, asked: str | None) -> PoolClient:
        """Return the fleet's one pool, which stands for every pool."""
        return pool_of_activity(names.DEFAULT_POOL)

    def _submitter(self, pool: PoolClient) -> Submitter:
        return ScriptedSubmitter(pool)


class Fleet:
    """A pool run by Mulligan's real workflows, whose attempts follow scripts and whose time is skipped."""

    def __init__(self, scripted: ScriptedPool, scripts: Scripts) -> None:
        """Use `Fleet.start`, or the `mulligan_fleet` fixture."""
        self._scripted = scripted
        self._scripts = scripts
        self._client = _ScriptedClient(scripted)
        self._losses: list[tuple[float, str]] = []

    @classmethod
    @asynccontextmanager
    async def start(cls) -> AsyncIterator[Self]:
        scripts = Scripts()
        async with scripted_pool(scripts) as scripted:
            yield cls(scripted, scripts)
        if unplayed := scripts.unplayed:
            warnings.warn(f"no job named {', '.join(unplayed)} ran, so its script did nothing.", stacklevel=3)

    @property
    def client(self) -> Client:
        """A client of the fleet. Its own waits skip no time, and its logs are empty."""
        return self._client

    async def apply(self, *sources: Source) -> None:
        """Apply the configuration in files or mappings, and add their nodes."""
        bundle = read_files(sources)
        if bundle.change.documents or not bundle.nodes:
            await self._client.apply(*sources)
        for node in bundle.nodes:
            await self._add(node)

    async def add_node(
        self,
        name: str,
        *,
        cpu: str | float | None = None,
        memory: str | int | None = None,
        gpu: int | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Add a node, by default with 8 cpu and 32Gi. A lost node comes back, without its attempts."""
        fields = {"name": name, "resources": {"cpu": cpu, "memory": memory, "gpu": gpu}, "labels": labels}
        await self._add(from_fields(NodeSpec, as_written(fields)))

    async def lose_node(self, name: str, *, after: Time = 0) -> None:
        """Make a node fall silent, now or once that much time has passed."""
        if name not in self._scripted.specs:
            raise InputError(
                f"there is no node {name!r}. {suggest(name, self._scripted.specs, 'Add it first.')}"
            )
        heapq.heappush(self._losses, (await self._scripted.now() + seconds_in("after", after), name))
        await self.skip(0)

    async def add_group(
        self,
        name: str,
        *,
        cpu: str | float | None = None,
        memory: str | int | None = None,
        gpu: int | None = None,
        labels: Mapping[str, str] | None = None,
        walltime: Time | None = None,
        max_pilots: int | None = None,
    ) -> None:
        """Add a group, whose pilots come as jobs wait. The largest has by default 8 cpu and 32Gi."""
        fields = {
            "name": name,
            "resources": {"cpu": cpu, "memory": memory, "gpu": gpu},
            "labels": labels,
            "maxPilots": max_pilots,
        }
        group = from_fields(NodeGroup, as_written(fields) | {"slurm": ""})
        if name in self._scripted.groups.keys() | self._scripted.specs.keys():
            raise InputError(f"there is a node or a group named {name!r} already.")
        seconds = None if walltime is None else seconds_in("walltime", walltime)
        sized = group.but(resources=_NODE_DEFAULTS | group.resources, walltime=seconds)
        await self._scripted.add_group(sized.as_node(sized.offer.but(is_whole=False)))

    async def lose_pilots(self, group: str, *, after: Time = 0) -> None:
        """End the pilots that a group has, now or once that much time has passed, as a preemption would."""
        if group not in self._scripted.groups:
            raise InputError(
                f"there is no group {group!r}. {suggest(group, self._scripted.groups, 'Add it first.')}"
            )
        heapq.heappush(self._losses, (await self._scripted.now() + seconds_in("after", after), group))
        await self.skip(0)

    def script(
        self,
        name: str | None = None,
        *,
        needs: str | int = 0,
        ramp: Mapping[Time, str | int] | None = None,
        grows: bool = False,
        takes: Time = 0,
        starts_in: Time = 0,
        exits: Sequence[int] | Callable[[Mapping[str, str]], int | None] = (),
        fails_on: Mapping[str, int] | None = None,
        stderr: str | Callable[[Mapping[str, str]], str | None] = "",
        result: Any = None,
    ) -> None:
        """Say what the jobs of this name do, or with no name all others. An unscripted job succeeds at once.

        An attempt starts after `starts_in`, and ends `takes` later: killed if it `needs` more memory than
        it has, else with its node's code in `fails_on`, else the job's next code in `exits`, else 0.
        `ramp` gives the memory in use from each time on, and it is killed when that passes its limit.
        With `grows`, or under elastic memory, it grows in place as far as its policy and its node allow.
        `result` is a JSON value. It, `exits` and `stderr` may also be a function of the attempt's variables.
        """
        if needs and ramp:
            raise InputError("give either `needs` or `ramp`.")
        fields = {
            "needs": needs,
            "ramp": {as_written(at): use for at, use in ramp.items()} if isinstance(ramp, Mapping) else ramp,
            "grows": grows,
            "takes": takes,
            "startsIn": starts_in,
            "exits": () if callable(exits) else exits,
            "failsOn": fails_on,
            "stderr": "" if callable(stderr) else stderr,
        }
        scripted = Scripted(
            from_fields(Script, as_written(fields)),
            result if callable(result) else lambda _: result,
            exits if callable(exits) else None,
            stderr if callable(stderr) else None,
        )
        self._scripts.add(name, scripted)

    async def run(self, job: Job, *, within: Time = _WITHIN) -> Record:
        """Submit a job and wait for it. Return its record, even if it failed."""
        return await self.wait(await self._client.submit(unscheduled(job)), within=within)

    async def wait(self, job_id: str, *, within: Time = _WITHIN) -> Record:
        """Skip time until the job or array has ended, and return its record."""

        async def has_ended() -> bool:
            """Check the record too: an index has no workflow in a pack, or before its array starts it."""
            is_open = await rpc.is_open(self._scripted.client, job_id)
            return not is_open and (await self._client.get(job_id)).state.is_final

        await self._client.get(job_id)
        await self._skip_until(has_ended, job_id, within, lambda: self._why_unfinished(job_id))
        return await self._client.get(job_id)

    async def run_workflow(
        self,
        workflow: Callable[..., Awaitable[Any]],
        *args: Any,
        workflows: Sequence[type],
        activities: Sequence[Callable[..., Any]] = (),
        within: Time = _WITHIN,
    ) -> Any:
        """Run a workflow of yours, such as `Pipeline.run`, and skip time until it has a result."""
        name = f"test-{os.urandom(6).hex()}"

        async def has_ended() -> bool:
            return not await rpc.is_open(self._scripted.client, name)

        with ThreadPoolExecutor(_THREADS) as threads:
            worker = Worker(
                self._scripted.client,
                task_queue=name,
                workflows=workflows,
                activities=activities,
                activity_executor=threads,
                max_concurrent_activities=_THREADS,
                interceptors=[self._scripted.tasks],
                plugins=[_ScriptedPlugin(pool=names.DEFAULT_POOL)],
                # A bug then fails the test, where Temporal would wait for ever for a fix.
                workflow_failure_exception_types=[Exception],
            )
            async with worker:
                handle = await self._scripted.client.start_workflow(
                    workflow, args=args, id=name, task_queue=name
                )
                await self._skip_until(has_ended, name, within, self._waiting_jobs)
                return await handle.result()

    async def skip(self, time: Time) -> None:
        """Let this much time pass."""
        end = await self._scripted.now() + seconds_in("time", time)
        while self._losses and self._losses[0][0] <= end:
            when, node = heapq.heappop(self._losses)
            await self._scripted.skip(max(when - await self._scripted.now(), 0))
            await (self._scripted.lose_pilots if node in self._scripted.groups else self._scripted.lose_node)(
                node
            )
        await self._scripted.skip(max(end - await self._scripted.now(), 0))

    async def now(self) -> datetime:
        """Return the time on the fleet's clock."""
        return moment(await self._scripted.now())

    async def _add(self, node: NodeSpec) -> None:
        sized = node.but(resources=_NODE_DEFAULTS | node.resources)
        await self._scripted.add_node(sized.with_measured_disk(_NODE_DISK))

    async def _skip_until(
        self,
        has_ended: Callable[[], Awaitable[bool]],
        name: str,
        within: Time,
        why_unfinished: Callable[[], Awaitable[str]],
    ) -> None:
        """Skip time in growing steps. A clock that is held up runs in real time, so a step alone ends."""
        if not (self._scripted.specs or self._scripted.groups):
            raise InputError("the fleet has no nodes. Call `add_node` first.")
        start, limit = await self._scripted.now(), seconds_in("within", within)
        real_time, tasks = asyncio.get_running_loop().time, self._scripted.tasks
        try:
            async with asyncio.timeout(_LONGEST_STANDSTILL) as standstill:
                while not await has_ended():
                    if (passed := await self._scripted.now() - start) >= limit:
                        raise WaitTimeoutError(
                            f"{name} has not ended after {format_duration(limit)}. {await why_unfinished()}"
                        )
                    step = min(max(passed * _STEP_SHARE, _SHORTEST_STEP), limit - passed)
                    began, tasks_before = real_time(), tasks.count
                    await self.skip(step)
                    if tasks.count > tasks_before or real_time() - began < step / 2:
                        standstill.reschedule(real_time() + _LONGEST_STANDSTILL)
        except TimeoutError:
            if not standstill.expired():
                raise
            raise WaitTimeoutError(
                f"the fleet's clock is held up, {_LONGEST_STANDSTILL} real seconds so far. "
                "An activity runs that long, or a task waits on a task queue that has no worker."
            ) from None

    async def _why_unfinished(self, job_id: str) -> str:
        record = await self._client.get(job_id)
        reasons = [each.words() for each in await self._scripted.pool.why(job_id)]
        return " ".join(filter(None, (f"It is {record.state}.", record.message, *reasons)))

    async def _waiting_jobs(self) -> str:
        sets = await self._scripted.pool.job_sets()
        return (
            f"{sum(each.waiting for each in sets)} jobs wait, and {sum(each.running for each in sets)} run."
        )
