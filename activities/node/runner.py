"""What a node needs of whatever runs its attempts: processes, or pods."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

from temporalio.client import Client

from mulligan.activities.node.files.attempt_dir import AttemptDir, PackDir, read_json
from mulligan.activities.temporal.stored_config import read_config
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.settings import Settings

_MATCHING_THREADS = 2

T = TypeVar("T")


class Runner(Protocol):
    """What runs attempts. It obeys a folder's lease and stop files, and leaves a result once one is gone."""

    async def prepare(self, request: AttemptRequest, folder: AttemptDir) -> Callable[[], None]:
        """Do all that may hang, and return a function that starts the attempt without awaiting.

        Either step raises `RefusalError` to refuse for good, and `OSError` to refuse for now.
        """

    def is_running(self, folder: AttemptDir) -> bool: ...

    async def end_without_files(self, folders: Sequence[AttemptDir]) -> None:
        """End these attempts' leases, and wait until none runs, whatever is left of their folders."""

    async def until_ended(self, folder: AttemptDir) -> None: ...

    async def clear_up(self, folder: AttemptDir) -> None:
        """Kill what may be left of an attempt that no longer runs, and whose outcome nobody will read."""

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        """Wait for the attempt's outcome. The attempt may be one that an earlier agent started."""


@runtime_checkable
class BatchRunner(Protocol):
    """A runner that can also be handed many indices of a pack at once. Each then has its `outcome`."""

    async def start_batch(
        self, indices: Sequence[AttemptRequest], pack: PackDir, position: int, room: int
    ) -> None:
        """Start admitted indices, which come at this position. It may stop before any of them."""

    async def end_batch(self, pack: PackDir) -> None:
        """Wait until nothing is left of the pack's last batch, if it had one."""


class WrappingRunner:
    """The part of a `Runner` that stands before another, and only passes the call on."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def is_running(self, folder: AttemptDir) -> bool:
        return self._runner.is_running(folder)

    async def end_without_files(self, folders: Sequence[AttemptDir]) -> None:
        await self._runner.end_without_files(folders)

    async def until_ended(self, folder: AttemptDir) -> None:
        await self._runner.until_ended(folder)

    async def clear_up(self, folder: AttemptDir) -> None:
        await self._runner.clear_up(folder)


def has_begun(runner: Runner, folder: AttemptDir) -> bool:
    return runner.is_running(folder) or folder.started.exists() or folder.result.exists()


def has_lapsed(folder: AttemptDir) -> bool:
    """Whether the attempt has a lease that has run out, and so waits for its node to be heard again."""
    return (until := read_json(folder.lease)) is not None and time.monotonic() >= until


class Categories:
    """The rules that an attempt is judged by, which are those of its grant."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._config = Config()
        self._threads = DaemonThreads(_MATCHING_THREADS)

    @property
    def settings(self) -> Settings:
        """The pool's settings. After `judge` of a failure, they are at least as new as its grant."""
        return self._config.settings

    async def judge(
        self, request: AttemptRequest, by_rules: Callable[[ErrorCategories], T], *, has_failed: bool
    ) -> T:
        """Apply the rules of the attempt's grant, on a thread if need be: patterns may take seconds."""
        if has_failed and self._config.version < request.config_version:
            self._config = await read_config(self._client, request.pool)
        rules = self._config.categories_at(request.config_version)
        if has_failed and rules.categories:
            return await self._threads.call(lambda: by_rules(rules))
        return by_rules(rules)
