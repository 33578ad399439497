"""Runs one attempt as a supervised process, and reads how it ended."""

import asyncio
import os
import pwd
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from temporalio.client import Client

from mulligan.activities.node.disk import DiskKeeper
from mulligan.activities.node.files.attempt_dir import (
    AttemptDir,
    Launch,
    PackDir,
    SupervisorResult,
    boot_id,
    read_jobs_file,
    read_json,
    reserve,
    write_json,
)
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.process.fetcher import Fetcher
from mulligan.activities.node.process.forkserver import (
    ForkServer,
    is_any_supervised,
    is_supervised,
    supervisor_exit,
)
from mulligan.activities.node.process.gpu_watch import GpuWatch
from mulligan.activities.node.process.keeper import Keeper
from mulligan.activities.node.process.launch import batch_of, launch_for, make_lasting_folders
from mulligan.activities.node.process.outputs import AttemptOutputs
from mulligan.activities.node.process.resumption import last_saved, note_resumption, resumed_from
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.node.process.verdicts import give_verdict_if_asked
from mulligan.activities.node.runner import Categories
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.store import Store
from mulligan.activities.tasks import background, logging_failures
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.disk_words import describe_disk_use
from mulligan.engine.attempt.error_line import with_error
from mulligan.engine.attempt.lease import preparation_limit
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome, without_result
from mulligan.engine.attempt.node_calls import files_removed
from mulligan.engine.attempt.result import (
    MOST_RESULT_BYTES,
    with_result,
    with_result_of_failure,
    with_unreadable_result,
)
from mulligan.engine.attempt.stored_files import (
    ending_beside_full_disk,
    must_fetch,
    unstaged_field,
    with_hint_for_missing_file,
    with_message,
)
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.model import moment
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.quantities import disk_in

_MOST_THREADS = 16
# A supervisor looks at its lease at least once a second.
_NOTICE_SECONDS = 1.5
_SEARCH_INTERVAL = 0.5
_NOTE_BYTES = 8 << 10


def _prepare_for_store(request: AttemptRequest, folder: AttemptDir) -> None:
    """Guard an attempt's outputs, and take the space for the notes that must be written on a full disk."""
    if request.spec.outputs:
        folder.unsent.touch()
    reserve(folder.outcome, _NOTE_BYTES)
    if must_fetch(request):
        reserve(folder.fetch, _NOTE_BYTES)


def _launch(setup: NodeSetup, request: AttemptRequest, folder: AttemptDir, secrets: dict[str, str]) -> Launch:
    """Make an attempt's own folder ready, and return what its supervisor needs."""
    launch = launch_for(request, folder, setup, secrets)
    if setup.is_for_person:
        write_json(folder.user, setup.user)
    if request.spec.store:
        _prepare_for_store(request, folder)
    return launch


class StoreAttempts:
    """Sees the attempts that use a store through their transfers, which go on between the job's calls."""

    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        read_outcome: Callable[[AttemptRequest, AttemptDir], Awaitable[Outcome]],
        disk: DiskKeeper,
    ) -> None:
        self._client, self._setup, self._read_outcome, self._disk = client, setup, read_outcome, disk
        self._fetcher = Fetcher(disk)
        self._stores: dict[tuple[str, tuple[int, ...]], Store] = {}
        self._tasks: dict[AttemptId, asyncio.Task[Outcome]] = {}
        self._outputs: dict[AttemptId, AttemptOutputs] = {}

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def outcome(self, setup: NodeSetup, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if saved := read_json(folder.outcome):
            return Outcome.model_validate(saved)
        if request.id not in self._tasks:
            self._tasks[request.id] = asyncio.create_task(self._see_through(setup, request, folder))
            self._tasks[request.id].add_done_callback(partial(self._tasks.pop, request.id))
            self._tasks[request.id].add_done_callback(partial(self._outputs.pop, request.id))
        return await asyncio.shield(self._tasks[request.id])

    async def _see_through(self, setup: NodeSetup, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        store = self._store_at(str(request.spec.store), setup.user if setup.is_for_person else None)
        outputs = self._outputs[request.id] = AttemptOutputs(setup, store, request, folder)
        keeper = Keeper(setup, store, request, folder)
        is_fetched = folder.started.exists() or (read_json(folder.fetch) or {}).get("state") == "done"
        is_waiting = must_fetch(request) and is_supervised(folder) and not is_fetched
        async with background(
            keeper.keep_copying_log(),
            keeper.checkpoint.keep_storing(),
            *(
                [self._fetcher.fetch(setup, store, request, folder, outputs, self._outputs.values())]
                if is_waiting
                else []
            ),
        ):
            outcome = await self._read_outcome(request, folder)
        kept = await keeper.keep(outcome)
        # The keeper adds to the message whatever it could not keep, and that may be worth a look.
        if kept.succeeded and kept.message == outcome.message and folder.outcome.exists():
            await self._disk.after_success(request, folder)
        return kept

    def _store_at(self, location: str, person: JobUser | None) -> Store:
        if (use := (location, tuple(person.ids if person else ()))) not in self._stores:
            owner = person.as_folder_owner if person else None
            self._stores[use] = Store(location, self._client.namespace, self._setup.pool, owner)
            file = self._setup.dirs.stores_of_people if person else self._setup.dirs.stores
            with logging_failures("Could not note the store", OSError):
                write_json(file, sorted({location, *(read_json(file) or ())}))
        return self._stores[use]


class ProcessRunner:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
    ) -> None:
        self._client, self._setup = client, setup
        self._fork_server = ForkServer(setup.dirs.root)
        self._categories = Categories(client)
        # Apart, so that one thing that hangs does not use up the threads of another.
        self._folder_threads = DaemonThreads(_MOST_THREADS)
        self._secret_threads = DaemonThreads(_MOST_THREADS)
        self._account_threads = DaemonThreads(_MOST_THREADS)
        self._search_thread = DaemonThreads(1)
        self._gpus = GpuWatch()
        self.disk = DiskKeeper(client, setup.dirs)
        self._with_store = StoreAttempts(client, setup, self._read_outcome, self.disk)

    def close(self) -> None:
        self.disk.close()
        self._with_store.close()
        self._fork_server.close()

    def is_running(self, folder: AttemptDir) -> bool:
        return is_supervised(folder)

    async def until_ended(self, folder: AttemptDir) -> None:
        await supervisor_exit(folder)

    async def clear_up(self, folder: AttemptDir) -> None:
        if PackDir(folder.path).cgroup.exists() or (read_json(folder.started) and not folder.result.exists()):
            # A second supervisor kills what the first left behind.
            self._fork_server.start_supervisor(folder)
            await supervisor_exit(folder)

    async def end_without_files(self, folders: Sequence[AttemptDir]) -> None:
        for folder in folders:
            folder.lease.unlink(missing_ok=True)
        # Give time to a supervisor that no search can find: on macOS, or if its folder was moved.
        await asyncio.sleep(_NOTICE_SECONDS)
        while await self._search_thread.call(partial(is_any_supervised, folders)):
            await asyncio.sleep(_SEARCH_INTERVAL)

    async def prepare(self, request: AttemptRequest, folder: AttemptDir) -> Callable[[], None]:
        setup = await self._setup_for(request, folder)
        if size := disk_in(request.resources):
            await self.disk.book(folder, size, preparation_limit(request.node_lost_after) / 8)
        secrets, saved_at = await self._get_ready(setup, [request])
        return partial(self._start, setup, request, folder, secrets, saved_at)

    async def start_batch(
        self, indices: Sequence[AttemptRequest], pack: PackDir, position: int, room: int
    ) -> None:
        setup = await self._setup_for(indices[0], pack)
        secrets, _ = await self._get_ready(setup, indices)
        launches = {}
        for each in indices:
            folder = setup.dirs.attempt(each.id)
            launches[folder.path] = _launch(setup, each, folder, secrets)
        try:
            write_json(pack.batch, batch_of(launches, position, room))
            self._fork_server.start_supervisor(pack)
        except OSError:
            pack.batch.unlink(missing_ok=True)
            raise

    async def end_batch(self, pack: PackDir) -> None:
        await supervisor_exit(pack)
        pack.batch.unlink(missing_ok=True)
        await self.clear_up(pack)

    async def _get_ready(
        self, setup: NodeSetup, requests: Sequence[AttemptRequest]
    ) -> tuple[dict[str, str], float | None]:
        """Make the lasting folders of attempts of one spec. Return its secrets, and when it last saved."""
        request = requests[0]
        if unstaged_field(request.spec):
            raise RefusalError(
                "takes `inputs` only from Mulligan's own clients, and `outputs` only with a `store`"
            )
        secrets = setup.options().secrets_for(request)
        files = sorted({secret.file for secret in secrets.values() if secret.file})
        limit = preparation_limit(request.node_lost_after) / (2 if files and setup.dirs.shared else 1)

        def read_secrets() -> dict[str, str]:
            return {variable: secret.read() for variable, secret in secrets.items()}

        if files:
            values = await self._secret_threads.call_within(limit, " or ".join(files), read_secrets)
        else:
            values = read_secrets()

        def open_folders() -> float | None:
            for each in requests:
                make_lasting_folders(each, setup)
            return last_saved(setup, request.id)

        if setup.dirs.shared:
            return values, await self._folder_threads.call_within(limit, str(setup.dirs.shared), open_folders)
        return values, open_folders()

    async def _setup_for(self, request: AttemptRequest, folder: AttemptDir) -> NodeSetup:
        """Return the node as this job has it. A person's attempt keeps the account that it began with."""
        if not (person := signer_of(request.signature)):
            return self._setup
        if saved := read_json(folder.user):
            return self._setup.for_person(JobUser(pwd.struct_passwd(saved[0]), saved[1]))
        limit, find = preparation_limit(request.node_lost_after) / 4, partial(JobUser.find, person.account)
        if not (
            user := await self._account_threads.call_within(limit, f"the lookup of {person.account}", find)
        ):
            raise RefusalError(f"has no account named {person.account}")
        return self._setup.for_person(user)

    def _start(
        self,
        setup: NodeSetup,
        request: AttemptRequest,
        folder: AttemptDir,
        secrets: dict[str, str],
        saved_at: float | None,
    ) -> None:
        if saved_at:
            note_resumption(folder, saved_at)
        try:
            write_json(folder.launch, _launch(setup, request, folder, secrets))
            self._fork_server.start_supervisor(folder)
        except OSError:
            folder.launch.unlink(missing_ok=True)
            raise

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if request.spec.store:
            return await self._with_store.outcome(await self._setup_for(request, folder), request, folder)
        if (outcome := await self._read_outcome(request, folder)).succeeded:
            await self.disk.after_success(request, folder)
        return outcome

    async def _supervisors_result(
        self, request: AttemptRequest, folder: AttemptDir
    ) -> SupervisorResult | None:
        if is_supervised(folder):
            beside = [self._gpus.keep_telling(folder)] if request.gpus else []
            async with background(
                give_verdict_if_asked(self._client, self._categories, request, folder), *beside
            ):
                await supervisor_exit(folder)
        result: SupervisorResult | None = read_json(folder.result)
        return result

    async def _read_outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if not (result := await self._supervisors_result(request, folder)):
            if not (folder.alive.exists() and folder.lease.exists()):
                await self.end_without_files([folder])
                if not (read_json(folder.result) or folder.started.exists()):
                    return files_removed(request)
            if not read_json(folder.result) and not is_supervised(folder):
                # A second supervisor kills what the first left behind, and records the loss.
                self._fork_server.start_supervisor(folder)
            await supervisor_exit(folder)
            result = read_json(folder.result)
        if not result:
            return without_result(
                Ending.LOST, f"The supervisor failed. See {folder.errors} on {request.node}."
            )
        ending, exit_code = Ending(result["ending"]), result["exit_code"]
        has_output = ending is Ending.EXITED and (request.spec.outputs or request.spec.keeps_stdout)
        if has_output and result.get("boot_id") not in (None, boot_id()):
            # The result may have reached the disk before the job's own files.
            return without_result(Ending.LOST, "Its machine restarted before its output was delivered.")
        if (use := result.get("disk_use")) and (ending, exit_code) == (Ending.EXITED, 0):
            ending = ending_beside_full_disk(request, use["cause"], has_result=os.path.lexists(folder.value))
        reports_oom = result.get("reports_oom", False) and not request.spec.states_memory
        failure = await self._categories.judge(
            request,
            partial(categorize, ending, exit_code, result["stderr_tail"], reports_oom=reports_oom),
            has_failed=reports_oom or (ending, exit_code) != (Ending.EXITED, 0),
        )
        saved_at = resumed_from(folder) if request.id.number > 1 and result["started_at"] else None
        outcome = Outcome(
            ending=ending,
            failure=failure,
            exit_code=exit_code,
            peak_memory=result["peak_memory"],
            cpu_seconds=result.get("cpu_seconds"),
            was_entered=result.get("was_entered", False),
            mean_booking=result.get("mean_booking"),
            paused_seconds=result.get("paused_seconds"),
            checkpoint_saved_at=moment(saved_at) if saved_at else None,
            enforcement=result["enforcement"],
            message=result["message"],
            scratch=self._setup.dirs.scratch_as_text(request.id) if result["started_at"] else None,
            started_at=moment(result["started_at"]) if result["started_at"] else None,
            finished_at=moment(result["finished_at"]),
        )
        if use:
            outcome = with_message(outcome, describe_disk_use(**use, booked=disk_in(request.resources)))
            if ending is Ending.DISK_FULL and use["measure"] == "bytes":
                # Its next attempt may come back here, and should then get further.
                await self.disk.make_room(2 * use["taken"])
        if request.spec.image and self._setup.spec.ignore_images and outcome.started_at:
            outcome = with_message(outcome, "It ran without its image, since its node ignores images.")
        if not outcome.succeeded or request.id.rank:
            outcome = with_error(outcome, result["stderr_tail"], self._categories.settings)
            if outcome.failure and not result.get("leaks_secret"):
                with suppress(OSError):
                    left = read_jobs_file(folder.value, MOST_RESULT_BYTES + 1)
                    outcome = with_result_of_failure(outcome, request.spec, left)
            return with_hint_for_missing_file(request.spec, outcome, result["stderr_tail"])
        if result.get("leaks_secret"):
            return with_unreadable_result(outcome, "it holds one of the job's secrets")
        try:
            return with_result(outcome, read_jobs_file(folder.value, MOST_RESULT_BYTES + 1))
        except OSError as error:
            return with_unreadable_result(
                outcome, "it is a link" if folder.value.is_symlink() else str(error.strerror)
            )
