"""Sees one attempt's pod from its creation to its removal. A new agent goes on from the saved state."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.kubernetes.api import Api, ApiError, path_of
from mulligan.activities.node.kubernetes.cache import ClusterCache
from mulligan.activities.node.kubernetes.informer import key_of
from mulligan.activities.node.kubernetes.pod_curve import PodCurve
from mulligan.activities.node.kubernetes.pod_log import PodLog
from mulligan.activities.node.kubernetes.resizer import Resizer
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.lease import grace_after_lease
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.model import Model, moment
from mulligan.engine.pods.manifest import NODE_ANNOTATION, is_earlier_attempt, pod_name, with_leader
from mulligan.engine.pods.outcome import (
    PodOutcome,
    gates_of,
    has_finished,
    is_deleted,
    pod_outcome_of,
    read_pod,
    read_refusal,
)
from mulligan.engine.retry.failure import Ending, PodEvent
from mulligan.engine.spec.pod import Json, table

_TICK = 0.5
_MOST_EVENTS = 50

T = TypeVar("T")

log = logging.getLogger(__name__)


class PodState(Model):
    """The saved state of an attempt whose pod may exist."""

    format: Literal[1] = 1
    request: Annotated[AttemptRequest, Field(alias="order")]
    folder: Path
    log_dir: Path
    pod: Json
    # The folder of the gang's first replica, if that is a pod too.
    leader: Path | None = None
    began_at: float
    may_exist: bool = False
    # When the pod was made, or last let through its scheduling gates.
    created_at: float | None = None
    is_gated: bool = False
    # Set for a pod that is resized: the table of its node's memory.
    room_table: Path | None = None
    # Written before we delete the pod, or that would look like someone else's doing.
    pod_outcome: Annotated[PodOutcome | None, Field(alias="verdict")] = None


def address_file(folder: Path) -> Path:
    return folder / "address.json"


class PodController:
    def __init__(self, api: Api, cache: ClusterCache, file: Path, state: PodState, log_limit: int) -> None:
        self._api, self._cache, self._file, self._state, self._log_limit = api, cache, file, state, log_limit
        self._request, self._folder = state.request, AttemptDir(state.folder)
        self._key, self._path = key_of(state.pod), path_of(state.pod)
        self._node = state.pod["metadata"]["annotations"][NODE_ANNOTATION]
        self._pod = cache.our_pod(self._key)
        self._has_changed = asyncio.Event()
        self._curve = PodCurve(state.log_dir)

    async def control(self) -> None:
        self._cache.listeners[self._key] = self._handle
        try:
            has_stream = self._request.spec.keeps_stdout
            output = PodLog(self._api, self._state.log_dir, self._log_limit, has_stream=has_stream)
            async with aclosing(output):
                pod_outcome = self._state.pod_outcome or await self._create() or await self._watch(output)
                if not self._state.pod_outcome:
                    pod_outcome = await self._with_events(pod_outcome)
                    self._write(pod_outcome=pod_outcome)
                if self._state.may_exist:
                    await self._remove(pod_outcome, output)
        finally:
            del self._cache.listeners[self._key]
            self._cache.samples.pop(self._key, None)
            peak = max(self._cache.peaks.pop(self._key, 0), self._curve.peak)
        self._curve.finish()
        last = (
            pod_outcome_of(self._pod, pod_outcome.ending)
            if self._pod and pod_outcome.evidence
            else pod_outcome
        )
        pod_outcome = pod_outcome.but(
            exit_code=last.exit_code
            if pod_outcome.exit_code is None and pod_outcome.started_at
            else pod_outcome.exit_code,
            kept_files=pod_outcome.kept_files or last.kept_files,
            peak_memory=max(peak, pod_outcome.peak_memory or 0) or None,
            finished_at=pod_outcome.finished_at or moment(time.time()),
        )
        self._folder.path.mkdir(parents=True, exist_ok=True)
        write_json(self._folder.result, pod_outcome.model_dump(mode="json"))
        self._file.unlink()

    def _write(self, **changes: Any) -> None:
        self._state = self._state.but(**changes)
        write_json(self._file, self._state.model_dump(mode="json"))

    def _handle(self, pod: Json) -> None:
        """Take in the pod's new state. A pod that finished before anyone deleted it keeps that end."""
        if not (self._pod and has_finished(self._pod) and not is_deleted(self._pod)):
            self._pod = pod
        self._has_changed.set()

    async def _pause(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_changed.wait(), _TICK)
        self._has_changed.clear()

    def _interruption(self) -> PodOutcome | None:
        """Return why the pod must go, if it must. The lease goes by file age: monotonic clocks differ."""
        try:
            renewed_at = self._folder.lease.stat().st_mtime
        except FileNotFoundError:
            return PodOutcome(
                ending=Ending.LOST, message="The attempt's files were removed, so the agent deleted the pod."
            )
        if time.time() - renewed_at >= self._request.lease_length:
            return PodOutcome(
                ending=Ending.LOST if self._request.spec.fail_fast else Ending.OUT_OF_TOUCH,
                message="The agent lost touch with Temporal, and deleted the pod.",
            )
        if reason := self._folder.reason_to_stop():
            return PodOutcome(ending=Ending(reason))
        if self._node_is_lost:
            return PodOutcome(ending=Ending.LOST, message=f"The cluster lost node {self._node}.")
        return None

    @property
    def _node_is_lost(self) -> bool:
        return self._cache.seconds_unready(self._node) >= self._request.lost_after

    async def _create(self) -> PodOutcome | None:
        """Create the pod. Return None once it exists, or else the outcome that prevents it."""
        while not self._state.created_at:
            if pod_outcome := self._interruption():
                return pod_outcome
            try:
                if not (obstacle := self._obstacle()):
                    await self._post()
            except ApiError as error:
                if not error.is_passing:
                    self._write(may_exist=False)
                    return read_refusal(error.status, str(error))
                obstacle = f"The API server did not take its pod: {error}"
            if obstacle:
                if time.time() - self._state.began_at >= self._request.start_window:
                    return PodOutcome(ending=Ending.START_TIMEOUT, message=obstacle)
                await asyncio.sleep(_TICK * 2)
        return None

    def _obstacle(self) -> str | None:
        if any(is_earlier_attempt(each, self._request.id) for each in self._cache.our_pods):
            return "The pod of an earlier attempt is still there."
        if self._state.leader and not read_json(address_file(self._state.leader)):
            return f"Pod {pod_name(self._request.id.but(rank=0))} has no address yet."
        return None

    async def _post(self) -> None:
        pod, leader = self._state.pod, self._state.leader
        if leader:
            pod = with_leader(pod, read_json(address_file(leader)))
        # Admission comes before the check of the name, so a full quota would hide that the pod is there.
        found = await self._api.if_there("GET", self._path)
        self._write(may_exist=True)
        created = found or await self._api.call(
            "POST", self._path.rpartition("/")[0], pod, fieldValidation="Strict"
        )
        self._pod = self._pod or created
        self._write(created_at=time.time())

    async def _is_gone(self) -> bool:
        """Whether the pod is gone. The informer may be behind, so only the server's own word counts."""
        if not self._cache.our_pod(self._key):
            with logging_failures(f"Could not look pod {self._key} up", ApiError):
                if not (pod := await self._api.if_there("GET", self._path)):
                    return True
                self._pod = self._pod or pod
        return False

    async def _watch(self, output: PodLog) -> PodOutcome:
        terms, room_table = self._request.growth, self._state.room_table
        resizer = terms and room_table and Resizer(self._api, terms, room_table, self._folder.room_key)
        while True:
            await self._pause()
            is_gone, pod = await self._is_gone(), self._pod
            if not pod:
                if is_gone:
                    return PodOutcome(
                        ending=Ending.LOST, message="Its pod was deleted while the agent was away."
                    )
                continue
            if (address := table(pod, "status").get("podIP")) and not address_file(
                self._state.folder
            ).exists():
                # A folder that was removed ends the attempt, below.
                with suppress(FileNotFoundError):
                    write_json(address_file(self._state.folder), address)
            self._note_gates(gates_of(pod))
            assert self._state.created_at
            pod_outcome = read_pod(pod, self._request, self._state.created_at, time.time(), is_gone=is_gone)
            # Where the pod's state may be old, only what has ended for certain is believed.
            is_stale = self._cache.seconds_out_of_touch or self._cache.seconds_unready(self._node)
            if pod_outcome and (has_finished(pod) or is_gone or not is_stale):
                return pod_outcome
            if pod_outcome := self._interruption():
                return pod_outcome_of(pod, pod_outcome.ending, pod_outcome.message)
            output.tell_of_trouble(pod)
            output.follow(pod)
            if sample := self._cache.samples.pop(self._key, None):
                self._curve.add(pod, *sample)
            if resizer:
                await resizer.follow(
                    pod, self._cache.peaks.get(self._key, 0) if self._cache.is_sampled else None
                )

    def _note_gates(self, gates: list[str]) -> None:
        """Say what holds the pod back. The time of that does not count against its start window."""
        if bool(gates) != self._state.is_gated:
            self._write(is_gated=bool(gates), created_at=time.time())
            with suppress(FileNotFoundError):
                write_json(self._folder.held, gates and f"has its pod held by {', '.join(gates)}.")

    async def _with_events(self, pod_outcome: PodOutcome) -> PodOutcome:
        if pod_outcome.is_success or not (pod_outcome.evidence and self._pod):
            return pod_outcome
        metadata, found = self._pod["metadata"], []
        with logging_failures(f"Could not read the events of pod {self._key}", ApiError):
            path = f"/api/v1/namespaces/{metadata['namespace']}/events"
            found = (
                await self._api.call("GET", path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
            )["items"]
        found.sort(key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
        return pod_outcome.but(
            evidence=pod_outcome.evidence.but(
                events=tuple(map(PodEvent.model_validate, found[-_MOST_EVENTS:]))
            )
        )

    async def _remove(self, pod_outcome: PodOutcome, output: PodLog) -> None:
        """Delete the pod: by force if its node is lost, since it would otherwise stay for ever."""
        if self._pod and self._cache.our_pod(self._key) and not self._node_is_lost:
            await output.catch_up(self._pod)
            if not has_finished(self._pod):
                output.follow(self._pod, only_running=True)
        grace = self._grace_after(pod_outcome.ending)
        give_up = time.monotonic() + self._request.spec.grace_period + self._request.lost_after
        if await self._insist(lambda: self._api.if_there("DELETE", self._path, gracePeriodSeconds=grace)):
            while not await self._is_gone():
                if self._node_is_lost or time.monotonic() >= give_up:
                    await self._insist(lambda: self._api.if_there("DELETE", self._path, gracePeriodSeconds=0))
                    break
                await self._pause()
        await output.finish()

    def _grace_after(self, ending: Ending) -> int | None:
        """Return the seconds that a pod gets to stop, or None for its own."""
        spec = self._request.spec
        # In these two cases, the job may be about to run elsewhere.
        if ending is Ending.LOST and not (self._pod and is_deleted(self._pod)):
            return 1
        if ending is Ending.OUT_OF_TOUCH:
            return max(int(min(spec.grace_period, grace_after_lease(self._request.lost_after))), 1)
        return math.ceil(spec.grace_period) if spec.needs_store else None

    async def _insist(self, call: Callable[[], Awaitable[T]]) -> T:
        has_warned = False
        while True:
            try:
                return await call()
            except ApiError as error:
                if not has_warned:
                    log.warning("Cannot delete pod %s yet: %s", self._key, error)
                has_warned = True
                await asyncio.sleep(_TICK * 4)
