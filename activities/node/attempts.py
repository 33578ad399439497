"""Runs attempts on this node. Called again for the same attempt, it attaches or reads the recorded end.

Only a first call starts an attempt. A repeated one that finds no proof of a start gives the attempt up.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from temporalio import activity
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from mulligan.activities.node.caching import CachingRunner
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, reserve, write_json, write_lease
from mulligan.activities.node.guard import GuardedRunner
from mulligan.activities.node.live import LiveAttempts, LiveEntry
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.packs import PackDriver, recorded_outcomes
from mulligan.activities.node.room import RoomKeeper
from mulligan.activities.node.runner import BatchRunner, Runner, has_begun, has_lapsed
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.walltime import with_end_of_walltime
from mulligan.activities.tasks import background, for_each, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.heartbeat import Beat, beat, is_call_open, keep_heartbeating
from mulligan.engine import names
from mulligan.engine.attempt.lease import (
    SPARSE_HEARTBEAT_INTERVAL,
    age_of_open_call,
    first_call_limit,
    heartbeat_interval,
    preparation_limit,
)
from mulligan.engine.attempt.messages import (
    AttemptId,
    AttemptRequest,
    Outcome,
    StopRequest,
    TimeLimitRequest,
    without_result,
)
from mulligan.engine.attempt.node_calls import given_up_without_proof
from mulligan.engine.attempt.pack import PackCheck, PackProgress
from mulligan.engine.attempt.stored_files import waiting_to_end, waiting_to_start
from mulligan.engine.job.attempt_record import is_wanted, is_yet_to_come
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pool.messages import Idle
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.node import Runtime

_ORPHAN_INTERVAL = 3.0
_WAIT_INTERVAL = 2.0
_STOP_BYTES = 64
_LONGEST_HOLD_UP = 3.0


def _detached() -> ApplicationError:
    return ApplicationError(
        "The agent let go of the attempt, which runs on.",
        type=names.DETACHED_ERROR,
        category=ApplicationErrorCategory.BENIGN,
    )


def _has_sparse_heartbeats(request: AttemptRequest) -> bool:
    """Go by the timeout that the call was made with, which may be older than this agent."""
    timeout = activity.info().heartbeat_timeout
    return request.is_repeat and bool(timeout and timeout.total_seconds() > SPARSE_HEARTBEAT_INTERVAL)


class AttemptActivities:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        agent: str,
        runner: Runner,
        on_lease: Callable[[float], None],
    ) -> None:
        """Load the live attempts. `on_lease` gets each one's nodeLostAfter, so the agent sees changes."""
        self._agent = agent
        self._runner = GuardedRunner(CachingRunner(runner, setup, client.namespace), setup)
        self._batches = runner if isinstance(runner, BatchRunner) else None
        self._packs: dict[AttemptId, PackDriver] = {}
        self._on_lease = on_lease
        self._client = client
        self._setup = setup
        self._dirs = setup.dirs
        self._calls: list[AttemptId] = []
        self._closing, self.last_call_at = False, 0.0
        self._live = LiveAttempts(setup.dirs)
        self._live.load()
        self.room = RoomKeeper(client, setup, self._live)
        self.room.restore()
        # When each lease that this agent gave ends.
        self._leased_until: dict[AttemptId, float] = {}
        self._inherited = list(self._live.entries.values())

    async def recover(self) -> None:
        """Fail the last agent's calls, so that jobs call again now and not after a timeout."""
        for entry in self._inherited:
            call = self._client.get_async_activity_handle(task_token=bytes.fromhex(entry.task_token))
            with logging_failures(
                f"Could not end the last agent's call for job {entry.id.job}", RPCError, level=logging.INFO
            ):
                await call.fail(_detached())

    @property
    def running(self) -> list[AttemptId]:
        return list(filter(self._is_running, self._live.entries))

    @property
    def is_idle(self) -> bool:
        return not (self._live.entries or self._calls)

    def _is_running(self, attempt: AttemptId) -> bool:
        is_driven = attempt in self._packs and not self._packs[attempt].task.done()
        return is_driven or self._runner.is_running(self._dirs.attempt(attempt))

    def _current_folder(self, attempt: AttemptId) -> AttemptDir:
        """Return an attempt's folder, or for a pack that of the index which it has come to."""
        return (attempt in self._packs and self._packs[attempt].current) or self._dirs.attempt(attempt)

    def close(self) -> None:
        for driver in self._packs.values():
            driver.task.cancel()

    async def stop_orphans(self) -> NoReturn:
        """Stop the attempts that no call attends and no job wants. In doubt, the lease pauses them."""
        unattended: set[AttemptId] = set()
        while True:
            await asyncio.sleep(_ORPHAN_INTERVAL)
            earlier, unattended = unattended, self._live.entries.keys() - self._calls
            for attempt in earlier & unattended:
                await self._check_on(attempt)

    async def _stop_replaced(self, request: AttemptRequest) -> None:
        """Before new work, kill what was paused for silence and given up meanwhile. It holds its locks."""
        now = time.monotonic()
        if lapsed := [each for each in self._live.entries if self._leased_until.get(each, 0) <= now]:
            with suppress(TimeoutError):
                async with asyncio.timeout(preparation_limit(request.node_lost_after) / 2):
                    await for_each(lapsed, self._check_on)

    async def _check_on(self, attempt: AttemptId) -> None:
        with logging_failures(
            f"Could not check whether job {attempt.job} still wants its attempt",
            RPCError,
            WorkflowQueryFailedError,
            OSError,
        ):
            await self._stop_if_unwanted(attempt)

    async def _stop_if_unwanted(self, attempt: AttemptId) -> None:
        job, ending = await rpc.describe(self._client, attempt.job), Ending.CANCELLED
        if job and rpc.is_going(job):
            record = await self._client.get_workflow_handle(attempt.job).query(
                names.RECORD_QUERY, result_type=JobRecord, rpc_timeout=timedelta(seconds=10)
            )
            if is_wanted(record, attempt, self._setup.spec.name):
                return
            if is_yet_to_come(record, attempt):
                ending = Ending.DRAINED
        folder = self._dirs.attempt(attempt)
        if has_lapsed(folder):
            # It can have no grace period, since it must not run beside the attempt that replaced it.
            folder.lease.unlink(missing_ok=True)
            with suppress(TimeoutError):
                async with asyncio.timeout(_ORPHAN_INTERVAL):
                    await self._runner.until_ended(self._current_folder(attempt))
        await self.stop(StopRequest(id=attempt, ending=ending))
        if self._is_running(attempt):
            return
        await self._runner.clear_up(folder)
        if job and job.close_time and job.status is WorkflowExecutionStatus.TERMINATED:
            # A terminated workflow cannot release its capacity, so its node tells the pool.
            # A later job of the same id has higher sequence numbers.
            idle = Idle(
                job=attempt.job, sequence=int(job.close_time.timestamp() * 1000) + 1, attempt=attempt.number
            )
            await rpc.tell_pool(self._client, self._setup.pool, [idle])
        self._forget(attempt)

    def _forget(self, attempt: AttemptId, *, was_started: bool | None = True) -> None:
        self._packs.pop(attempt, None)
        self._live.remember(attempt, was_started=was_started)
        self._live.remove(attempt)
        self._leased_until.pop(attempt, None)
        self.room.release(attempt)

    async def stop_all(self, ending: Ending) -> None:
        self._closing = True
        for attempt in self.running:
            await self.stop(StopRequest(id=attempt, ending=ending))
        for attempt in self.running:
            await self._runner.until_ended(self._dirs.attempt(attempt))
        await asyncio.gather(*(each.task for each in self._packs.values()), return_exceptions=True)

    def ending(self) -> list[AttemptDir]:
        """Take no more attempts. Return the folders of those that have ended or quit, and are unreported."""
        self._closing = True
        folders = {each: self._current_folder(each) for each in self._live.entries}
        return [
            folder
            for attempt, folder in folders.items()
            if folder.quitting.exists() or not self._is_running(attempt)
        ]

    @activity.defn(name=names.STOP_ATTEMPT_ACTIVITY)
    async def stop(self, request: StopRequest) -> None:
        """Tell an attempt to stop. The stop may come before the attempt, which then never starts."""
        folder = self._dirs.attempt(request.id)
        folder.path.mkdir(parents=True, exist_ok=True)
        if not folder.stop.exists():
            write_json(folder.stop, request.ending.value)

    @activity.defn(name=names.SET_TIME_LIMIT_ACTIVITY)
    async def set_time_limit(self, request: TimeLimitRequest) -> None:
        folder = self._dirs.attempt(request.id)
        folder.path.mkdir(parents=True, exist_ok=True)
        change = [request.number, request.seconds]
        write_json(folder.time_limit, max(change, read_json(folder.time_limit) or change))
        # The job reads it too, and may be another user.
        folder.time_limit.chmod(0o644)

    @activity.defn(name=names.CHECK_PACK_ACTIVITY)
    async def check_pack(self, check: PackCheck) -> PackProgress | None:
        """Say how far a pack has come, or None if no call has it driven here."""
        return await driver.check(check) if (driver := self._packs.get(check.id)) else None

    @activity.defn(name=names.RUN_ATTEMPT_ACTIVITY)
    async def run(self, request: AttemptRequest) -> Outcome | None:
        """Run an attempt or attach to it. Return None, to be called again, if it outlasts a first call."""
        self._calls.append(request.id)
        try:
            may_wait = request.spec.store or request.spec.image
            beside = [self._keep_telling_waits(request)] if may_wait else []
            if _has_sparse_heartbeats(request):
                beside.append(keep_heartbeating(SPARSE_HEARTBEAT_INTERVAL, partial(self._details, request)))
            async with background(*beside):
                return await self._run(request)
        except asyncio.CancelledError:
            raise _detached() from None
        finally:
            self._calls.remove(request.id)
            self.last_call_at = time.monotonic()

    async def _run(self, request: AttemptRequest) -> Outcome | None:
        self._on_lease(request.node_lost_after)
        is_for_this_node = (request.pool, request.node) == (self._setup.pool, self._setup.spec.name)
        if not (is_for_this_node and request.agent == self._agent):
            return await self._disown(request)
        folder = self._dirs.attempt(request.id)
        called_at = lease_from = time.monotonic()
        # A call that was held up, as in a frozen agent, may be one that the job has given up.
        if request.is_repeat or abs(time.time() - activity.info().started_time.timestamp()) > min(
            request.node_lost_after / 20, _LONGEST_HOLD_UP
        ):
            lease_from = await self._confirmed_heartbeat(request)
        try:
            if not self._is_new(request, folder):
                await self._runner.check_known(request)
            elif obstacle := await self._start(request, folder, lease_from):
                self._forget(request.id, was_started=False)
                return without_result(
                    Ending.RETURNED, f"Node {request.node} could not take the job: {obstacle}."
                )
        except RefusalError as refusal:
            return without_result(Ending.REFUSED, f"Node {request.node} {refusal}.")
        return await self._attend(request, self._attach_or_give_up(request, folder, lease_from), called_at)

    async def _attend(
        self, request: AttemptRequest, outcome: asyncio.Task[Outcome], called_at: float
    ) -> Outcome | None:
        interval = (
            heartbeat_interval(request.node_lost_after)
            if request.is_repeat
            else called_at + first_call_limit(request.node_lost_after) * 2 / 3 - time.monotonic()
        )
        try:
            while not (await asyncio.wait([outcome], timeout=max(interval, 0)))[0]:
                if not request.is_repeat:
                    return None
                self._renew(request, await self._confirmed_heartbeat(request))
        finally:
            outcome.cancel()
        reported = outcome.result()
        self._forget(request.id, was_started=self._live.was_started(request.id))
        return reported

    def _has_proof_of_start(self, request: AttemptRequest, folder: AttemptDir) -> bool:
        return request.id in self._packs or has_begun(self._runner, folder)

    def _is_new(self, request: AttemptRequest, folder: AttemptDir) -> bool:
        return not (
            request.is_repeat or self._live.knows(request.id) or self._has_proof_of_start(request, folder)
        )

    async def _start(self, request: AttemptRequest, folder: AttemptDir, lease_from: float) -> str | None:
        """Start the attempt. Return the reason if it cannot start."""
        await self._stop_replaced(request)
        try:
            if request.pack:
                await self._runner.admit(request)
            start = folder.started.touch if request.pack else await self._runner.prepare(request, folder)
        except OSError as error:
            return str(error) if self._is_new(request, folder) else None
        # Another call may have come meanwhile. Nothing below awaits, so two cannot both start it.
        if not self._is_new(request, folder):
            return None
        if obstacle := self._obstacle(request):
            return obstacle
        try:
            if not self.room.admit(entry := LiveEntry.of(request, activity.info().task_token)):
                return "it has no room"
            folder.path.mkdir(parents=True, exist_ok=True)
            self._lease(request, lease_from)
            reserve(folder.stop, _STOP_BYTES)
            self._live.add(entry)
            start()
        except OSError as error:
            return str(error)
        except RefusalError:
            self._forget(request.id, was_started=False)
            raise
        return None

    def _obstacle(self, request: AttemptRequest) -> str | None:
        if self._closing:
            return "it is shutting down"
        # In a cluster, its own scheduler has the last word.
        if self._setup.spec.runtime is Runtime.POD:
            return None
        if not self._live.has_room(request, self._setup.spec.resources, self._is_running):
            return "it has no room"
        for earlier in self._live.entries:
            is_same_job = earlier.job == request.id.job and earlier.submitted_at == request.id.submitted_at
            if is_same_job and earlier.number != request.id.number and self._is_running(earlier):
                return f"attempt {earlier.number} is still there"
        for holder in self._live.sharing_gpus_with(request):
            # A pack that no call has attached to yet does not look as if it ran, though its index does.
            if self._is_running(holder.id) or not self._dirs.attempt(holder.id).result.exists():
                return f"job {holder.id.job} still holds GPU {min(set(holder.gpus) & set(request.gpus))}"
        return None

    def _attach_or_give_up(
        self, request: AttemptRequest, folder: AttemptDir, lease_from: float
    ) -> asyncio.Task[Outcome]:
        if not self._has_proof_of_start(request, folder):
            return asyncio.create_task(self._give_up(request, folder))
        token, entry = activity.info().task_token, self._live.entries.get(request.id)
        if not entry or entry.task_token != token.hex():
            self._renew(request, lease_from)
            with logging_failures(f"Could not note the call for job {request.id.job}", OSError):
                self._live.add(LiveEntry.of(request, token))
            if not entry:
                self.room.restore()
        if request.pack and request.id not in self._packs:
            self._packs[request.id] = PackDriver(request, self._dirs, self._runner, self._batches)
        return asyncio.create_task(self._outcome(request, folder))

    async def _give_up(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        """Give an attempt up, after making sure that it is not alive with all its files removed."""
        was_started = self._live.was_started(request.id)
        if folder.launch.exists():
            # A supervisor removes it before it starts anything.
            was_started = False
        elif was_started is None and any(map(Path.exists, (folder.lease, folder.alive, folder.scratch))):
            was_started = True
        stop = read_json(folder.stop)
        # A first call that is late, or still preparing, must not start it either.
        self._live.remember(request.id, was_started=was_started)
        indices = [self._dirs.attempt(each.id) for each in request.indices()] if request.pack else []
        # An index with a lease of its own has left the pack.
        packed_folders = [each for each in indices if each.lease.is_symlink() or not each.lease.exists()]
        await self._runner.end_without_files([folder, *packed_folders])
        # These hold the job's environment.
        for file in (folder.launch, self._dirs.pack(request.id).batch):
            file.unlink(missing_ok=True)
        if not request.pack and folder.result.exists():
            return await self._outcome(request, folder)
        packed = await recorded_outcomes(request, self._dirs, self._runner) if request.pack else ()
        was_started = True if packed else was_started
        self._forget(request.id, was_started=was_started)
        outcome = given_up_without_proof(request, was_started=was_started, stopped_as=stop and Ending(stop))
        return outcome.but(packed=packed)

    def _renew(self, request: AttemptRequest, confirmed_at: float) -> None:
        """Extend an attempt's lease, which resumes it if paused. One that was removed is never made again."""
        with logging_failures(f"Could not renew the lease of job {request.id.job}", OSError):
            if self._dirs.attempt(request.id).lease.exists():
                self._lease(request, confirmed_at)

    def _lease(self, request: AttemptRequest, since: float) -> None:
        until = self._leased_until[request.id] = since + request.lease_length
        write_lease(self._dirs.attempt(request.id).lease, until)

    async def _confirmed_heartbeat(self, request: AttemptRequest) -> float:
        """Heartbeat until the server confirms, and return the time from which the lease may count."""
        interval = heartbeat_interval(request.node_lost_after)
        sent_at = time.monotonic()
        if _has_sparse_heartbeats(request) and await is_call_open(self._client, interval):
            return sent_at - age_of_open_call(request.node_lost_after)
        while True:
            sent_at = time.monotonic()
            match await beat(self._client, interval, *self._details(request)):
                case Beat.ACCEPTED:
                    return sent_at
                case Beat.DISOWNED:
                    raise _detached()
            await asyncio.sleep(min(interval, 1))

    def _details(self, request: AttemptRequest) -> list[str]:
        """Name the scratch folder, for `show`, and then what the attempt waits for, for `why`."""
        has_none = request.id.rank or request.pack or self._setup.spec.runtime is Runtime.POD
        scratch = "" if has_none else self._dirs.scratch_as_text(request.id)
        return [scratch, wait] if (wait := self._wait_of(request)) else [scratch]

    def _wait_of(self, request: AttemptRequest) -> str | None:
        folder = self._current_folder(request.id)
        with suppress(OSError):
            if keeping := read_json(folder.keeping):
                return waiting_to_end(request, keeping)
            if held := read_json(folder.held):
                return waiting_to_start(request, held)
            fetch = read_json(folder.fetch)
            if fetch and fetch["state"] == "waiting" and fetch["message"] and not folder.result.exists():
                return waiting_to_start(request, fetch["message"])
        return None

    async def _keep_telling_waits(self, request: AttemptRequest) -> NoReturn:
        """Heartbeat when what the attempt waits for changes, since the next may be minutes away."""
        told = None
        while True:
            await asyncio.sleep(_WAIT_INTERVAL)
            if (wait := self._wait_of(request)) != told:
                limit = heartbeat_interval(request.node_lost_after)
                if await beat(self._client, limit, *self._details(request)) is not Beat.UNANSWERED:
                    told = wait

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
            outcome = await self._runner.outcome(request, folder)
            return await with_end_of_walltime(outcome, request, self._setup)
        try:
            return await asyncio.shield(self._packs[request.id].task)
        except Exception:
            # The next call drives it again.
            self._packs.pop(request.id, None)
            raise
