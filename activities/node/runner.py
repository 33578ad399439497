"""What a node needs of whatever runs its attempts: processes, or pods."""

from typing import Protocol

from temporalio.client import Client

from mulligan.activities.node.files.attempt_dir import AttemptDir
from mulligan.activities.temporal import rpc
from mulligan.engine.job.node_messages import AttemptRequest, Outcome
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Config


class Runner(Protocol):
    """It obeys the folder's lease and stop files, and leaves a result there once the attempt is gone."""

    def start(self, request: AttemptRequest, folder: AttemptDir) -> None:
        """It never awaits. It raises `RefusalError` for good, and `OSError` for now."""

    def is_running(self, folder: AttemptDir) -> bool: ...

    async def until_ended(self, folder: AttemptDir) -> None: ...

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        """Waits for it. The attempt may be one that an earlier agent started."""


def has_begun(runner: Runner, folder: AttemptDir) -> bool:
    return runner.is_running(folder) or folder.started.exists() or folder.result.exists()


class Categories:
    """The rules that an attempt is judged by, which are those of its grant."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._config = Config()

    async def of(self, request: AttemptRequest, *, has_failed: bool) -> ErrorCategories:
        if has_failed and self._config.version < request.config_version:
            self._config = await rpc.read_config(self._client, request.pool)
        return self._config.categories_at(request.config_version)
