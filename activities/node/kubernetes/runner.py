"""Runs each attempt of a cluster's nodes as one pod, and removes the pods that no attempt owns."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Container, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from lightkube.models.core_v1 import PodSpec
from msgspec import inspect
from temporalio.client import Client

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.kubernetes.api import Api, ApiError, path_of
from mulligan.activities.node.kubernetes.cache import ClusterCache
from mulligan.activities.node.kubernetes.informer import key_of
from mulligan.activities.node.kubernetes.options import ClusterOptions
from mulligan.activities.node.kubernetes.pod_controller import PodController, PodState
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.runner import Categories
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.error_line import with_error
from mulligan.engine.attempt.messages import AttemptRequest, Outcome, without_result
from mulligan.engine.pods.files import StoreAccess
from mulligan.engine.pods.manifest import AGENT_LABEL, NODE_ANNOTATION, OWNER_LABEL, PodTarget, manifest
from mulligan.engine.pods.outcome import PodOutcome, attempt_outcome, is_deleted, last_output
from mulligan.engine.pods.resizing import can_be_resized
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.files import S3
from mulligan.engine.spec.pod import Json, table
from mulligan.engine.spec.pod_privileges import privileges_of

_COLLECTING_INTERVAL = 3.0
_AFTER_DISK_ERROR = 5.0

log = logging.getLogger(__name__)
_POD_SPEC = inspect.type_info(PodSpec)
# These are the booleans of YAML as kubectl reads it.
_TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


def typed_pod(spec: Json) -> Json:
    """Give a pod's fields their types. An unknown or ill-typed one stays, for the API server to name."""
    return dict(_typed(spec, _POD_SPEC))


def _typed(value: Any, kind: inspect.Type | None) -> Any:
    for each in kind.types if isinstance(kind, inspect.UnionType) else (kind,):
        match value, each:
            case dict(), inspect.StructType(fields=fields):
                kinds = {field.encode_name: field.type for field in fields}
                return {key: _typed(inner, kinds.get(key)) for key, inner in value.items()}
            case list(), inspect.ListType(item_type=item_type):
                return [_typed(inner, item_type) for inner in value]
            case str(), inspect.BoolType():
                return _TRUTHS.get(value.lower(), value)
            case str(), inspect.IntType() if re.fullmatch(r"-?[1-9][0-9]{0,18}|0", value):
                return int(value)
            case str(), inspect.IntType() if re.fullmatch(r"0o?[0-7]{1,20}", value):
                return int(value, 8)
    return value


class ClusterPods:
    """A cluster's pods. Its folder holds their saved states, the logs and each node's own folder."""

    def __init__(
        self, client: Client, api: Api, setup: NodeSetup, options: ClusterOptions, *, owner: str, agent: str
    ) -> None:
        self.api, self.namespaces = api, options.namespaces
        self.cache = ClusterCache(api, owner, options.selector)
        self.running: dict[Path, asyncio.Task[None]] = {}
        self._setup, self._options = setup, options
        self._labels = {OWNER_LABEL: owner, AGENT_LABEL: agent}
        self._categories = Categories(client)
        self._store_access = (
            StoreAccess(
                image=options.store_image, secret=options.store_secret, temporal_namespace=client.namespace
            )
            if options.store_image
            else None
        )
        self._state_dir = setup.dirs.root / "pods"
        self._resizable: set[str] = set()

    async def find_resizable(self) -> None:
        """Find the namespaces whose pods this agent may resize."""
        with logging_failures("Could not find out whether pods can be resized", ApiError):
            self._resizable = {each for each in self.namespaces if await self.api.can_resize(each)}

    def dirs_of(self, node: str) -> NodeDirs:
        """Return a node's folders, by its name in the cluster. Logs outlast the node."""
        return NodeDirs(self._setup.dirs.root / "nodes" / node, shared=self._setup.dirs.root)

    def resume(self) -> None:
        self._state_dir.mkdir(exist_ok=True)
        for file in self._state_dir.glob("*.json"):
            if fields := read_json(file):
                self._start_controller(PodState.model_validate(fields))
            else:
                file.unlink()

    def start(self, node: str, request: AttemptRequest, folder: AttemptDir) -> None:
        dirs, leader = self.dirs_of(node), None
        if request.id.rank and self.cache.seconds_unready(request.first_address) < float("inf"):
            leader = self.dirs_of(request.first_address).attempt(request.id.but(rank=0)).path
        namespace = request.spec.namespace or self.namespaces[0]
        # The next index of a pack would need the room back that this one had freed.
        is_resized = namespace in self._resizable and can_be_resized(request) and not folder.pack
        state = PodState(
            request=request,
            folder=folder.path,
            log_dir=dirs.log(request.id),
            pod=self._manifest(node, namespace, request, is_resized=is_resized),
            room_table=dirs.room_table if is_resized else None,
            leader=leader,
            began_at=time.time(),
        )
        state.log_dir.mkdir(parents=True, exist_ok=True)
        dirs.note_owner(request.id)
        folder.started.touch()
        self._state_dir.mkdir(exist_ok=True)
        write_json(self._state_file(state.pod), state.model_dump(mode="json"))
        self._start_controller(state)

    def _manifest(self, node: str, namespace: str, request: AttemptRequest, *, is_resized: bool) -> Json:
        if namespace not in self.namespaces:
            raise RefusalError(
                f"keeps to the namespaces {', '.join(self.namespaces)}, and the job names {namespace}"
            )
        if request.spec.needs_store and not (self._store_access and str(request.spec.store).startswith(S3)):
            raise RefusalError("moves a pod's inputs and outputs only with --store-image and an s3:// store")
        secrets = self._setup.options().secrets_for(request)
        target = PodTarget(
            node=node,
            namespace=namespace,
            labels=self._labels,
            checkpoint_claim=self._options.checkpoint_claim,
            store_access=self._store_access,
            is_resized=is_resized,
            secrets={
                variable: secret.in_cluster for variable, secret in secrets.items() if secret.in_cluster
            },
        )
        try:
            pod = manifest(request, target)
            pod["spec"] = typed_pod(pod["spec"])
            asked = privileges_of(pod["spec"], pod["metadata"]["annotations"])
            forbidden = [each for each in asked if each[0] not in self._options.allowed]
        except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            raise RefusalError(
                f"cannot read the podSpec, where a list or a mapping is something else ({error})"
            ) from None
        for privilege, field in forbidden:
            raise RefusalError(
                f"runs no pod with {field}. Its operator could start it with --allow {privilege}"
            )
        return pod

    def _state_file(self, pod: Json) -> Path:
        return self._state_dir / f"{key_of(pod).replace('/', '.')}.json"

    def _start_controller(self, state: PodState) -> None:
        async def control() -> None:
            file = self._state_file(state.pod)
            while fields := read_json(file):
                try:
                    await PodController(
                        self.api, self.cache, file, PodState.model_validate(fields), self._setup.log_limit
                    ).control()
                except OSError as error:
                    log.warning("Cannot save the state of pod %s: %s", key_of(state.pod), error)
                    await asyncio.sleep(_AFTER_DISK_ERROR)

        def forget(task: asyncio.Task[None]) -> None:
            del self.running[state.folder]
            if not task.cancelled() and task.exception():
                log.error("Gave up on pod %s.", key_of(state.pod), exc_info=task.exception())
                self._state_file(state.pod).unlink(missing_ok=True)

        # The task outlives the call that started it, and must not pass for a part of that call.
        self.running[state.folder] = asyncio.create_task(control(), context=Context())
        self.running[state.folder].add_done_callback(forget)

    async def until_ended(self, folder: AttemptDir) -> None:
        if controller := self.running.get(folder.path):
            await asyncio.wait([controller])

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        await self.until_ended(folder)
        if not (fields := read_json(folder.result)):
            return without_result(Ending.LOST, "The agent lost its saved state of the pod.")
        pod_outcome = PodOutcome.model_validate(fields)
        outcome = await self._categories.judge(
            request, partial(attempt_outcome, pod_outcome, request), has_failed=not pod_outcome.is_success
        )
        return with_error(outcome, last_output(pod_outcome, request), self._categories.settings)

    async def aclose(self) -> None:
        """Stop the pods' controllers. The pods run on."""
        for task in (tasks := list(self.running.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def collect_orphans(self, our_nodes: Callable[[], Container[str]]) -> NoReturn:
        """Delete the pods that have no saved state, if we made them or now answer for their node."""
        while True:
            await asyncio.sleep(_COLLECTING_INTERVAL)
            nodes = our_nodes()
            for pod in self.cache.our_pods:
                node = table(pod, "metadata", "annotations").get(NODE_ANNOTATION, "")
                is_ours = (
                    pod["metadata"]["labels"].get(AGENT_LABEL) == self._labels[AGENT_LABEL] or node in nodes
                )
                if is_ours and not is_deleted(pod) and not self._state_file(pod).exists():
                    with logging_failures(f"Could not delete pod {key_of(pod)}", ApiError):
                        await self.api.call("DELETE", path_of(pod))
                        log.warning("Deleted pod %s, which no attempt owns.", key_of(pod))


@dataclass(frozen=True)
class PodRunner:
    """The `Runner` of one node of a cluster."""

    pods: ClusterPods
    node: str

    async def prepare(self, request: AttemptRequest, folder: AttemptDir) -> Callable[[], None]:
        return partial(self.pods.start, self.node, request, folder)

    async def end_without_files(self, folders: Sequence[AttemptDir]) -> None:
        for folder in folders:
            folder.lease.unlink(missing_ok=True)
        for folder in folders:
            await self.until_ended(folder)

    async def clear_up(self, folder: AttemptDir) -> None:
        """Do nothing, since a pod counts as running until it has gone."""

    def is_running(self, folder: AttemptDir) -> bool:
        return folder.path in self.pods.running

    async def until_ended(self, folder: AttemptDir) -> None:
        await self.pods.until_ended(folder)

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        return await self.pods.outcome(request, folder)
