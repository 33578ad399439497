"""A command's use of the embedded stack. The first client starts the stack, and the last one stops it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from pydantic import Field

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.options import NodeOptions, Secret
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.client.internal.pool.stack_files import StackAddress, StackFiles, is_locked, try_lock
from mulligan.engine.errors import InputError, UnavailableError, is_text
from mulligan.engine.model import Model
from mulligan.engine.protocol import check_protocol
from mulligan.engine.spec.node import NodeSpec
from mulligan.worker.embedded import home_claim
from mulligan.worker.embedded.binary import temporal_program
from mulligan.worker.embedded.launcher import Launcher
from mulligan.worker.embedded.server import end_orphan
from mulligan.worker.pilots.groups import KnownGroup
from mulligan.worker.telemetry import TelemetryOptions

POLL_INTERVAL = 0.03
_SHORTEST_PAUSE, _EAGER_SECONDS = 0.01, 2.0
_MOST_LOG_BYTES = 4 << 20


class AdmissionRequest(Model):
    format: Literal[1] = 1
    command: Literal["run", "up"]
    pool: str
    nodes: tuple[NodeSpec, ...]
    groups: tuple[KnownGroup, ...] = ()
    # The environment of the client's jobs. It stays in a private folder, out of Temporal's history.
    inheritance: InheritedEnvironment
    # Only `up` gives options for its nodes.
    node_options: Annotated[NodeOptions, Field(alias="rules")] = NodeOptions()
    # What `up` was given as `--listen`. It lets other machines in itself.
    listen: str | None = None
    # The URLs, by name.
    webhooks: dict[str, Secret] = Field(default_factory=dict)
    # The jobs to cancel if the client is killed.
    jobs: tuple[str, ...] = ()
    # Counts only from the client that starts the stack.
    telemetry: Annotated[TelemetryOptions, Field(alias="observing")] = TelemetryOptions()


class ToldToStopError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("`mulligan down` stopped this before it was ready.")


class AdmissionReply(Model):
    state: Literal["ready", "waiting", "refused", "failed"]
    message: str = ""


class ClientFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = folder / "lock"
        self.request = folder / "request.json"
        self.reply = folder / "reply.json"
        self.stop = folder / "stop"

    @property
    def is_present(self) -> bool:
        return is_locked(self.lock)

    def read_request(self) -> AdmissionRequest | None:
        fields = read_json(self.request)
        return AdmissionRequest.model_validate(fields) if fields else None


def clients_of(files: StackFiles) -> list[ClientFiles]:
    """List the stack's clients in order of arrival."""
    return [ClientFiles(folder) for folder in sorted(files.clients.glob("[!.]*"))]


def pauses(longest: float = POLL_INTERVAL) -> Iterator[float]:
    """Yield the pauses between looks at the stack's files: short at first, since most waits are."""
    began = time.monotonic()
    while True:
        yield _SHORTEST_PAUSE if time.monotonic() - began < _EAGER_SECONDS else longest


async def until_let_go(stack: StackFiles, departed: Sequence[ClientFiles]) -> None:
    """Wait until the stack has dropped these clients' nodes and serves others, or has stopped."""
    pause = pauses()
    while is_locked(stack.lock):
        are_dropped = not any(each.folder.exists() for each in departed)
        if are_dropped and any(each.is_present for each in clients_of(stack)):
            return
        await asyncio.sleep(next(pause))


class StackClient:
    def __init__(self, files: StackFiles, request: AdmissionRequest, launcher: Launcher) -> None:
        self._stack = files
        self._request = request
        self.name = f"{time.time_ns():020}-{os.urandom(8).hex()}"
        self._files = ClientFiles(files.clients / self.name)
        self._lock: int | None = None
        self._launcher = launcher

    @property
    def stack(self) -> StackAddress:
        return self._stack.running_at() or self._stack_died()

    @property
    def is_stack_running(self) -> bool:
        return is_locked(self._stack.lock)

    def own_jobs(self, jobs: Sequence[str]) -> None:
        write_json(self._files.request, self._request.but(jobs=tuple(jobs)).model_dump(mode="json"))

    async def watch_stack(self) -> NoReturn:
        while self.is_stack_running:
            self._heed_stop()
            await asyncio.sleep(0.25)
        self._stack_died()

    async def enter(self, tell: Callable[[str], None]) -> None:
        if not is_text(home := str(self._stack.home)):
            raise InputError(
                f"the embedded stack cannot live in {home}, whose name is not UTF-8 text. "
                "Set MULLIGAN_HOME to another folder."
            )
        await home_claim.until_unclaimed(self._stack, tell)
        if running := self._stack.running_at():
            check_protocol("the embedded stack", running.protocol)
        self._stack.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._stack.clients.mkdir(parents=True, exist_ok=True)
        self._stack.clients.chmod(0o700)
        admission_lock = await _take(self._stack.admission_lock)
        try:
            program = None if is_locked(self._stack.lock) else await temporal_program(tell)
            if program:
                await home_claim.claim(self._stack)
            self._sign_in()
            if program:
                self._start_stack(program, await _take(self._stack.lock))
        finally:
            os.close(admission_lock)
            self._launcher.dismiss()
        await self._until_admitted(tell)

    async def leave(self) -> None:
        """Leave, and wait until our nodes have left and, if we were the last client, the stack stops."""
        if self._lock is None:
            return
        os.close(self._lock)
        # A second Ctrl-C asks not to wait. The stack clears up by itself.
        if (task := asyncio.current_task()) and task.cancelling() > 1:
            return
        await until_let_go(self._stack, [self._files])
        if self.is_stack_running:
            return
        self._launcher.reap()
        if (admission_lock := try_lock(self._stack.admission_lock)) is not None:
            if not is_locked(self._stack.lock):
                end_orphan(self._stack)
            os.close(admission_lock)

    def _sign_in(self) -> None:
        draft = ClientFiles(self._stack.clients / f".{self.name}")
        draft.folder.mkdir()
        self._lock = try_lock(draft.lock)
        write_json(draft.request, self._request.model_dump(mode="json"))
        draft.folder.rename(self._files.folder)

    def _start_stack(self, program: str, lock: int) -> None:
        self._stack.address.unlink(missing_ok=True)
        log = self._stack.log
        try:
            with log.open("wb" if log.exists() and log.stat().st_size > _MOST_LOG_BYTES else "ab") as output:
                arguments = [str(self._stack.home), program, self._request.telemetry.model_dump_json()]
                self._launcher.start(arguments, self._stack.folder, output, lock)
        finally:
            os.close(lock)

    async def _until_admitted(self, tell: Callable[[str], None]) -> None:
        told, pause = None, pauses()
        while True:
            self._heed_stop()
            is_running = is_locked(self._stack.lock)
            reply = AdmissionReply.model_validate(read_json(self._files.reply) or {"state": "waiting"})
            if reply.state in ("refused", "failed"):
                raise (InputError if reply.state == "refused" else UnavailableError)(reply.message)
            if not is_running:
                self._stack_died()
            if reply.state == "ready":
                return
            if reply.message and reply.message != told:
                tell(told := reply.message)
            await asyncio.sleep(next(pause))

    def _heed_stop(self) -> None:
        if self._files.stop.exists():
            raise ToldToStopError

    def _stack_died(self) -> NoReturn:
        raise UnavailableError(f"the embedded stack has stopped. See {self._stack.log}.")


async def _take(path: Path) -> int:
    while (lock := try_lock(path)) is None:
        await asyncio.sleep(POLL_INTERVAL)
    return lock


@asynccontextmanager
async def stack_session(
    home: Path, request: AdmissionRequest, launcher: Launcher, tell: Callable[[str], None]
) -> AsyncIterator[StackClient]:
    """Use the stack for the length of the body, which starts once the client's nodes are in the pool."""
    client = StackClient(StackFiles(home), request, launcher)
    try:
        await client.enter(tell)
        yield client
    finally:
        await client.leave()
