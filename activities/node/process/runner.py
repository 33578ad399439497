"""Runs one attempt as a supervised process, and reads how it ended."""

from temporalio.client import Client

from mulligan.activities.node.files.attempt_dir import (
    AttemptDir,
    SupervisorResult,
    read_jobs_file,
    read_json,
    write_json,
)
from mulligan.activities.node.process.forkserver import ForkServer, is_supervised, supervisor_exit
from mulligan.activities.node.process.launch import launch_for
from mulligan.activities.node.runner import Categories
from mulligan.activities.node.setup import NodeSetup
from mulligan.engine.job.node_messages import AttemptRequest, Outcome, without_result
from mulligan.engine.job.result import MOST_RESULT_BYTES, with_result, with_unreadable_result
from mulligan.engine.model import moment
from mulligan.engine.retry.failure import Ending, categorize


class ProcessRunner:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
    ) -> None:
        self._setup = setup
        self._fork_server = ForkServer(setup.dirs.root)
        self._categories = Categories(client)

    def close(self) -> None:
        self._fork_server.close()

    def is_running(self, folder: AttemptDir) -> bool:
        return is_supervised(folder)

    async def until_ended(self, folder: AttemptDir) -> None:
        await supervisor_exit(folder)

    def start(self, request: AttemptRequest, folder: AttemptDir) -> None:
        try:
            write_json(folder.launch, launch_for(request, folder, self._setup))
            self._fork_server.start_supervisor(folder)
        except OSError:
            folder.launch.unlink(missing_ok=True)
            raise

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        await supervisor_exit(folder)
        if not read_json(folder.result) and not is_supervised(folder):
            # A second supervisor kills what the first left behind, and records the loss.
            self._fork_server.start_supervisor(folder)
        await supervisor_exit(folder)
        result: SupervisorResult | None = read_json(folder.result)
        if not result:
            return without_result(
                Ending.LOST, f"The supervisor failed. See {folder.errors} on {request.node}."
            )
        ending, exit_code = Ending(result["ending"]), result["exit_code"]
        categories = await self._categories.of(request, has_failed=(ending, exit_code) != (Ending.EXITED, 0))
        outcome = Outcome(
            ending=ending,
            failure=categorize(ending, exit_code, result["stderr_tail"], categories),
            exit_code=exit_code,
            peak_memory=result["peak_memory"],
            enforcement=result["enforcement"],
            message=result["message"],
            started_at=moment(result["started_at"]) if result["started_at"] else None,
            finished_at=moment(result["finished_at"]),
        )
        if not outcome.succeeded or request.id.rank:
            return outcome
        if result.get("leaks_secret"):
            return with_unreadable_result(outcome, "it holds one of the job's secrets")
        try:
            return with_result(outcome, read_jobs_file(folder.value, MOST_RESULT_BYTES + 1))
        except OSError as error:
            return with_unreadable_result(
                outcome, "it is a link" if folder.value.is_symlink() else str(error.strerror)
            )
