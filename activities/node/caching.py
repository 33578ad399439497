"""Lets an attempt with `cache` take the work of an equal one, and keeps its own for the next."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.node.runner import Runner, WrappingRunner
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.checkpoint_copies import CheckpointCopies
from mulligan.activities.store.handover import find_work, keep_work, key_of_work, write_note
from mulligan.activities.store.store import Store
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.cache import CachedWork
from mulligan.engine.attempt.lease import preparation_limit
from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.stored_files import with_message
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.errors import MulliganError
from mulligan.engine.spec.files import S3
from mulligan.engine.spec.node import Runtime

_KEY_FILE, _TAKEN_FILE = "cache-key.json", "cached.json"
_KEEPING_SECONDS = 60.0


class CachingRunner(WrappingRunner):
    """A `Runner` before another, which never hears of an attempt whose work was found."""

    def __init__(self, runner: Runner, setup: NodeSetup, namespace: str) -> None:
        super().__init__(runner)
        self._setup, self._namespace = setup, namespace
        # By their attempts' folders. One may outlast the time that an attempt has to start.
        self._searches: dict[str, asyncio.Task[CachedWork | None]] = {}

    async def prepare(self, request: AttemptRequest, folder: AttemptDir) -> Callable[[], None]:
        if not (request.spec.fingerprint and request.spec.store):
            return await self._runner.prepare(request, folder)
        search = self._searches[str(folder.path)] = asyncio.create_task(self._search(request, folder))
        search.add_done_callback(partial(self._searches.pop, str(folder.path)))
        await asyncio.wait([search], timeout=preparation_limit(request.node_lost_after) / 2)
        if search.done() and (work := search.result()):
            return partial(_take, work, folder)
        return await self._runner.prepare(request, folder)

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if not (request.spec.fingerprint and request.spec.store):
            return await self._runner.outcome(request, folder)
        if taken := read_json(folder.path / _TAKEN_FILE):
            return await self._hand_over(request, CachedWork.model_validate(taken))
        if not (outcome := await self._runner.outcome(request, folder)).succeeded:
            return outcome
        if (read_json(folder.result) or {}).get("disk_use"):
            return with_message(outcome, "So it was not cached.")
        with logging_failures(f"Could not cache job {request.id.job}", MulliganError, OSError):
            async with asyncio.timeout(_KEEPING_SECONDS):
                if search := self._searches.get(str(folder.path)):
                    await asyncio.wait([search])
                # The key is from before the job ran: a producer that may fail can have been retried since.
                if (noted := read_json(folder.path / _KEY_FILE)) and noted["is_mixed"]:
                    return with_message(outcome, "It was not cached: its checkpoint may be of other inputs.")
                if noted:
                    work = CachedWork(job=request.id.job, outputs=outcome.outputs, result=outcome.result)
                    await keep_work(await self._store_of(request), noted["key"], work)
                    return outcome
        return with_message(outcome, f"It was not cached, as node {request.node} could not use the store.")

    async def _search(self, request: AttemptRequest, folder: AttemptDir) -> CachedWork | None:
        with logging_failures(f"Could not look job {request.id.job} up in the cache", MulliganError, OSError):
            store = await self._store_of(request)
            key = await key_of_work(store, request.spec, request.id.job, request.index)
            folder.path.mkdir(parents=True, exist_ok=True)
            is_mixed = await store.run(partial(self._may_resume_other_work, request, store))
            write_json(folder.path / _KEY_FILE, {"key": key, "is_mixed": is_mixed})
            return await find_work(store, key)
        return None

    def _may_resume_other_work(self, request: AttemptRequest, store: Store) -> bool:
        """Whether it may go on from the checkpoint of an attempt with other inputs. This blocks."""
        if not (request.spec.has_new_inputs and request.id.number > 1):
            return False
        if self._setup.spec.runtime is Runtime.POD or any(self._setup.dirs.checkpoint(request.id).glob("*")):
            return True
        return bool(CheckpointCopies(store, request.id, is_gang=False).read().copies)

    async def _hand_over(self, request: AttemptRequest, work: CachedWork) -> Outcome:
        """Note the outputs as this job's. Like any outputs, they wait for a store that is away."""
        while True:
            with logging_failures(f"Job {request.id.job} waits", MulliganError, level=logging.INFO):
                store = await self._store_of(request)
                await store.run(partial(write_note, store, request.id, work.outputs, is_step=True))
                return work.as_outcome(time.time())
            await asyncio.sleep(2)

    async def _store_of(self, request: AttemptRequest) -> Store:
        location, owner = str(request.spec.store), None
        if (person := signer_of(request.signature)) and not location.startswith(S3):
            if not (user := await asyncio.to_thread(JobUser.find, person.account)):
                raise MulliganError(f"there is no account named {person.account}")
            owner = user.as_folder_owner
        return Store(location, self._namespace, self._setup.pool, owner)


def _take(work: CachedWork, folder: AttemptDir) -> None:
    write_json(folder.path / _TAKEN_FILE, work.model_dump(mode="json"))
    folder.result.touch()
