"""Sees one attempt's pod from its creation to its removal. A new agent goes on from the attempt's note."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Literal, TypeVar

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.kubernetes.api import Api, ApiError, path_of
from mulligan.activities.node.kubernetes.cache import ClusterView
from mulligan.activities.node.kubernetes.informer import key_of
from mulligan.activities.node.kubernetes.pod_log import PodLog
from mulligan.engine.job.node_messages import Order
from mulligan.engine.model import Model, moment
from mulligan.engine.pods.manifest import NODE_ANNOTATION, is_earlier_attempt, pod_name, with_leader
from mulligan.engine.pods.outcome import Verdict, has_finished, is_deleted, read_pod, read_refusal, verdict_on
from mulligan.engine.retry.failure import Ending, PodEvent
from mulligan.engine.spec.pod import Json, table

_TICK = 0.5
_MOST_EVENTS = 50

T = TypeVar("T")

log = logging.getLogger(__name__)


class Note(Model):
    """All that is known of an attempt whose pod may exist."""

    format: Literal[1] = 1
    order: Order
    folder: Path
    log_dir: Path
    pod: Json
    # For a gang whose first replica is a pod too: that one's folder.
    leader: Path | None = None
    began_at: float
    may_exist: bool = False
    created_at: float | None = None
    # Written before we delete the pod, or that would look like someone else's doing.
    verdict: Verdict | None = None


def address_file(folder: Path) -> Path:
    return folder / "address.json"


class Attendant:
    def __init__(self, api: Api, view: ClusterView, file: Path, note: Note, log_limit: int) -> None:
        self._api, self._view, self._file, self._note, self._log_limit = api, view, file, note, log_limit
        self._order, self._folder = note.order, AttemptDir(note.folder)
        self._key, self._path = key_of(note.pod), path_of(note.pod)
        self._node = note.pod["metadata"]["annotations"][NODE_ANNOTATION]
        self._pod = view.our_pod(self._key)
        self._has_news = asyncio.Event()

    async def attend(self) -> None:
        self._view.listeners[self._key] = self._hear
        try:
            async with aclosing(PodLog(self._api, self._note.log_dir, self._log_limit)) as output:
                verdict = self._note.verdict or await self._create() or await self._watch(output)
                if not self._note.verdict:
                    verdict = await self._with_events(verdict)
                    self._write(verdict=verdict)
                if self._note.may_exist:
                    await self._remove(verdict, output)
        finally:
            del self._view.listeners[self._key]
        last = verdict_on(self._pod, verdict.ending) if self._pod and verdict.signs else verdict
        verdict = verdict.but(
            exit_code=last.exit_code
            if verdict.exit_code is None and verdict.started_at
            else verdict.exit_code,
            finished_at=verdict.finished_at or moment(time.time()),
        )
        write_json(self._folder.result, verdict.model_dump(mode="json"))
        self._file.unlink()

    def _write(self, **changes: object) -> None:
        self._note = self._note.but(**changes)
        write_json(self._file, self._note.model_dump(mode="json"))

    def _hear(self, pod: Json) -> None:
        """A pod that finished before anyone deleted it keeps that end."""
        if not (self._pod and has_finished(self._pod) and not is_deleted(self._pod)):
            self._pod = pod
        self._has_news.set()

    async def _pause(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_news.wait(), _TICK)
        self._has_news.clear()

    def _interruption(self) -> Verdict | None:
        """The lease goes by its file's age: a new agent may have another machine's monotonic clock."""
        if time.time() - self._folder.lease.stat().st_mtime >= self._order.lease_length:
            return Verdict(
                ending=Ending.LOST, message="The agent lost touch with Temporal, and deleted the pod."
            )
        if reason := read_json(self._folder.stop):
            return Verdict(ending=Ending(reason))
        if self._node_is_lost:
            return Verdict(ending=Ending.LOST, message=f"The cluster lost node {self._node}.")
        return None

    @property
    def _node_is_lost(self) -> bool:
        return self._view.seconds_unready(self._node) >= self._order.lost_after

    async def _create(self) -> Verdict | None:
        """None once the pod exists."""
        while not self._note.created_at:
            if verdict := self._interruption():
                return verdict
            try:
                if not (obstacle := self._obstacle()):
                    await self._post()
            except ApiError as error:
                if not error.is_passing:
                    self._write(may_exist=False)
                    return read_refusal(error.status, str(error))
                obstacle = f"The API server did not take its pod: {error}"
            if obstacle:
                if time.time() - self._note.began_at >= self._order.start_window:
                    return Verdict(ending=Ending.START_TIMEOUT, message=obstacle)
                await asyncio.sleep(_TICK * 2)
        return None

    def _obstacle(self) -> str | None:
        if any(is_earlier_attempt(each, self._order.id) for each in self._view.our_pods):
            return "The pod of an earlier attempt is still there."
        if self._note.leader and not read_json(address_file(self._note.leader)):
            return f"Pod {pod_name(self._order.id.but(rank=0))} has no address yet."
        return None

    async def _post(self) -> None:
        pod, leader = self._note.pod, self._note.leader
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
        """The mirror may be behind, so only the server's own word counts."""
        if not self._view.our_pod(self._key):
            with suppress(ApiError):
                if not (pod := await self._api.if_there("GET", self._path)):
                    return True
                self._pod = self._pod or pod
        return False

    async def _watch(self, output: PodLog) -> Verdict:
        assert self._note.created_at
        while True:
            await self._pause()
            is_gone, pod = await self._is_gone(), self._pod
            if not pod:
                if is_gone:
                    return Verdict(
                        ending=Ending.LOST, message="Its pod was deleted while the agent was away."
                    )
                continue
            if (address := table(pod, "status").get("podIP")) and not address_file(
                self._note.folder
            ).exists():
                write_json(address_file(self._note.folder), address)
            verdict = read_pod(pod, self._order, self._note.created_at, time.time(), is_gone=is_gone)
            # Where the pod's state may be old, only what has ended for certain is believed.
            is_stale = self._view.seconds_out_of_touch or self._view.seconds_unready(self._node)
            if verdict and (has_finished(pod) or is_gone or not is_stale):
                return verdict
            if verdict := self._interruption():
                return verdict_on(pod, verdict.ending, verdict.message)
            output.tell_of_trouble(pod)
            output.follow(pod)

    async def _with_events(self, verdict: Verdict) -> Verdict:
        if verdict.is_success or not (verdict.signs and self._pod):
            return verdict
        metadata, found = self._pod["metadata"], []
        with suppress(ApiError):
            path = f"/api/v1/namespaces/{metadata['namespace']}/events"
            found = (
                await self._api.call("GET", path, fieldSelector=f"involvedObject.uid={metadata['uid']}")
            )["items"]
        found.sort(key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
        return verdict.but(
            signs=verdict.signs.but(events=tuple(map(PodEvent.model_validate, found[-_MOST_EVENTS:])))
        )

    async def _remove(self, verdict: Verdict, output: PodLog) -> None:
        """A pod on a lost node would stay for ever, so that one is taken off the record by force."""
        if self._pod and self._view.our_pod(self._key) and not self._node_is_lost:
            await output.catch_up(self._pod)
            if not has_finished(self._pod):
                output.follow(self._pod, only_running=True)
        # The job may be about to run elsewhere.
        grace = 1 if verdict.ending is Ending.LOST and not (self._pod and is_deleted(self._pod)) else None
        give_up = time.monotonic() + self._order.spec.grace_period + self._order.lost_after
        if await self._insist(lambda: self._api.if_there("DELETE", self._path, gracePeriodSeconds=grace)):
            while not await self._is_gone():
                if self._node_is_lost or time.monotonic() >= give_up:
                    await self._insist(lambda: self._api.if_there("DELETE", self._path, gracePeriodSeconds=0))
                    break
                await self._pause()
        await output.finish()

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
