"""Runs attempts on this node. Called again for the same attempt, it attaches or reads the recorded end."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import NoReturn

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, reserve, write_json, write_lease
from mulligan.activities.node.packs import Packs
from mulligan.activities.node.rules import RefusalError
from mulligan.activities.node.runner import Runner, has_begun
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import Beat, beat
from mulligan.engine import names
from mulligan.engine.job.lease import first_call_limit, heartbeat_interval
from mulligan.engine.job.node_messages import AttemptId, AttemptRequest, Outcome, StopRequest, without_result
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.pool.messages import Idle
from mulligan.engine.retry.failure import Ending
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.queues import add_to
from mulligan.engine.spec.quantities import Amounts

_ORPHAN_INTERVAL = 3.0
_STOP_BYTES = 64
_LONGEST_HOLD_UP = 3.0


class _LiveEntry(Model):
    id: AttemptId
    resources: Amounts
    task_token: str


def _detached() -> ApplicationError:
    return ApplicationError(
        "The agent let go of the attempt, which runs on.",
        type=names.DETACHED_ERROR,
        category=ApplicationErrorCategory.BENIGN,
    )


class AttemptActivities:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        agent: str,
        runner: Runner,
        on_lease: Callable[[float], None],
    ) -> None:
        """`hear_lease` is told each attempt's nodeLostAfter, which is how the agent learns of a change."""
        self._agent = agent
        self._runner = runner
        self._packs = Packs(setup.dirs, self._runner)
        self._on_lease = on_lease
        self._client = client
        self._setup = setup
        self._dirs = setup.dirs
        self._calls: list[AttemptId] = []
        self._closing = False
        self._live: dict[AttemptId, Amounts] = {}

    async def recover(self) -> None:
        """Fails the last agent's calls, so that jobs call again now and not after a timeout."""
        self._dirs.live.mkdir(parents=True, exist_ok=True)
        for path in self._dirs.live.glob("*.json"):
            if fields := read_json(path):
                entry = _LiveEntry.model_validate(fields)
                self._live[entry.id] = entry.resources
                call = self._client.get_async_activity_handle(task_token=bytes.fromhex(entry.task_token))
                with logging_failures(
                    f"Could not end the last agent's call for job {entry.id.job}",
                    RPCError,
                    level=logging.INFO,
                ):
                    await call.fail(_detached())
            if not fields or self._dirs.attempt(entry.id).result.exists():
                path.unlink()

    @property
    def running(self) -> list[AttemptId]:
        return list(filter(self._is_running, self._live))

    @property
    def is_idle(self) -> bool:
        return not (self._live or self._calls)

    def _is_running(self, attempt: AttemptId) -> bool:
        return self._packs.is_driving(attempt) or self._runner.is_running(self._dirs.attempt(attempt))

    def close(self) -> None:
        for driver in self._packs.drivers.values():
            driver.cancel()

    async def stop_orphans(self) -> NoReturn:
        """Stops the attempts that no call attends and no job wants. In doubt, the lease decides."""
        unattended: set[AttemptId] = set()
        while True:
            await asyncio.sleep(_ORPHAN_INTERVAL)
            earlier, unattended = unattended, self._live.keys() - self._calls
            for attempt in earlier & unattended:
                with logging_failures(
                    f"Could not check whether job {attempt.job} still wants its attempt",
                    RPCError,
                    WorkflowQueryFailedError,
                    OSError,
                ):
                    await self._stop_if_unwanted(attempt)

    async def _stop_if_unwanted(self, attempt: AttemptId) -> None:
        job = await rpc.describe(self._client, attempt.job)
        if job and rpc.is_going(job):
            record = await self._client.get_workflow_handle(attempt.job).query(
                names.RECORD_QUERY, result_type=JobRecord, rpc_timeout=timedelta(seconds=10)
            )
            if (record.state, len(record.attempts)) == (State.RUNNING, attempt.number):
                return
        await self.stop(StopRequest(id=attempt, ending=Ending.CANCELLED))
        if self._is_running(attempt):
            return
        if job and job.close_time and job.status is WorkflowExecutionStatus.TERMINATED:
            # A terminated workflow cannot release its capacity, so its node tells the pool.
            # A later job of the same id has higher sequence numbers.
            idle = Idle(
                job=attempt.job, sequence=int(job.close_time.timestamp() * 1000) + 1, attempt=attempt.number
            )
            await rpc.tell_pool(self._client, self._setup.pool, [idle])
        self._forget(attempt)

    def _forget(self, attempt: AttemptId) -> None:
        self._live.pop(attempt, None)
        self._packs.drivers.pop(attempt, None)
        self._dirs.live_entry(attempt).unlink(missing_ok=True)

    async def stop_all(self, ending: Ending) -> None:
        self._closing = True
        for attempt in self.running:
            await self.stop(StopRequest(id=attempt, ending=ending))
        for attempt in self.running:
            await self._runner.until_ended(self._dirs.attempt(attempt))
        await asyncio.gather(*self._packs.drivers.values(), return_exceptions=True)

    @activity.defn(name=names.STOP_ATTEMPT_ACTIVITY)
    async def stop(self, request: StopRequest) -> None:
        """It may come before the attempt does, which then never starts."""
        folder = self._dirs.attempt(request.id)
        folder.path.mkdir(parents=True, exist_ok=True)
        if not folder.stop.exists():
            write_json(folder.stop, request.ending.value)

    @activity.defn(name=names.RUN_ATTEMPT_ACTIVITY)
    async def run(self, request: AttemptRequest) -> Outcome | None:
        """None asks to be called again: the attempt has outlasted its first call."""
        self._calls.append(request.id)
        try:
            return await self._run(request)
        except asyncio.CancelledError:
            raise _detached() from None
        finally:
            self._calls.remove(request.id)

    async def _run(self, request: AttemptRequest) -> Outcome | None:
        self._on_lease(request.node_lost_after)
        if (request.agent, request.pool, request.node) != (
            self._agent,
            self._setup.pool,
            self._setup.spec.name,
        ):
            return await self._disown(request)
        folder = self._dirs.attempt(request.id)
        lease_from = time.monotonic()
        # A call that was held up, as in a frozen agent, may be one that the job has given up.
        if request.is_repeat or abs(time.time() - activity.info().started_time.timestamp()) > min(
            request.node_lost_after / 20, _LONGEST_HOLD_UP
        ):
            lease_from = await self._confirmed_heartbeat(request)
        try:
            if obstacle := self._start_or_attach(request, folder, lease_from):
                return without_result(
                    Ending.RETURNED, f"Node {request.node} could not take the job: {obstacle}."
                )
        except RefusalError as refusal:
            return without_result(Ending.REFUSED, f"Node {request.node} {refusal}.")
        outcome = asyncio.create_task(self._outcome(request, folder))
        interval = (
            heartbeat_interval(request.node_lost_after)
            if request.is_repeat
            else first_call_limit(request.node_lost_after) * 2 / 3
        )
        try:
            while not (await asyncio.wait([outcome], timeout=interval))[0]:
                if not request.is_repeat:
                    return None
                self._renew(request, folder, await self._confirmed_heartbeat(request))
        finally:
            outcome.cancel()
        self._forget(request.id)
        return outcome.result()

    def _start_or_attach(self, request: AttemptRequest, folder: AttemptDir, lease_from: float) -> str | None:
        """It never awaits, so two calls for one attempt cannot both start it. Returns why it could not."""
        is_new, needs_driver = (
            not has_begun(self._runner, folder),
            request.pack and request.id not in self._packs.drivers,
        )
        if is_new or needs_driver:
            self._setup.trust.check(request, self._setup.rules())
        if is_new and self._closing:
            return "it is shutting down"
        # In a cluster, its own scheduler has the last word.
        if is_new and not self._setup.spec.cluster and not self._has_room(request):
            return "it has no room"
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            self._renew(request, folder, lease_from)
            entry = _LiveEntry(
                id=request.id, resources=request.resources, task_token=activity.info().task_token.hex()
            )
            write_json(self._dirs.live_entry(request.id), entry.model_dump(mode="json"))
            if is_new:
                reserve(folder.stop, _STOP_BYTES)
                if request.pack:
                    folder.started.touch()
                else:
                    self._runner.start(request, folder)
        except (OSError, RefusalError) as error:
            if is_new:
                self._forget(request.id)
                if isinstance(error, RefusalError):
                    raise
                return str(error)
        if needs_driver:
            self._packs.drive(request)
        self._live[request.id] = request.resources
        return None

    def _has_room(self, request: AttemptRequest) -> bool:
        def fits_beside(attempts: Iterable[AttemptId]) -> bool:
            free = dict(self._setup.spec.resources)
            for attempt in attempts:
                add_to(free, self._live[attempt], -1)
            return copies(request.resources, free) > 0

        # Only when it looks full is it worth finding out which attempts ended unreported.
        return fits_beside(self._live) or fits_beside(self.running)

    def _renew(self, request: AttemptRequest, folder: AttemptDir, confirmed_at: float) -> None:
        write_lease(folder.lease, confirmed_at + request.lease_length)

    async def _confirmed_heartbeat(self, request: AttemptRequest) -> float:
        """Heartbeats until the server takes one, and returns when that one was sent."""
        interval = heartbeat_interval(request.node_lost_after)
        while True:
            sent_at = time.monotonic()
            match await beat(self._client, interval):
                case Beat.ACCEPTED:
                    return sent_at
                case Beat.DISOWNED:
                    raise _detached()
            await asyncio.sleep(min(interval, 1))

    async def _disown(self, request: AttemptRequest) -> Outcome:
        message = f"Another agent has taken over the name {request.node}."
        if not request.is_repeat:
            return without_result(Ending.RETURNED, message)
        # The attempt may run on under the former agent until its lease ends. For one that has no
        # lease, giving its node's name to another machine is as good as deleting the node.
        safe_at = time.monotonic() + request.node_lost_after
        while await self._confirmed_heartbeat(request) < safe_at:
            await asyncio.sleep(heartbeat_interval(request.node_lost_after))
        return without_result(Ending.LOST, message)

    async def _outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if not request.pack:
            return await self._runner.outcome(request, folder)
        try:
            return await asyncio.shield(self._packs.drivers[request.id])
        except Exception:
            # The next call drives it again.
            self._packs.drivers.pop(request.id, None)
            raise
