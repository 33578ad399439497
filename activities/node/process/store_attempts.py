"""Sees the attempts that use a store through their transfers, which go on between the job's calls."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from temporalio.client import Client

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.process.fetcher import Fetcher
from mulligan.activities.node.process.forkserver import is_supervised
from mulligan.activities.node.process.keeper import Keeper
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.store import Store
from mulligan.activities.tasks import background, logging_failures
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome
from mulligan.engine.attempt.stored_files import must_fetch


class StoreAttempts:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        read_outcome: Callable[[AttemptRequest, AttemptDir], Awaitable[Outcome]],
    ) -> None:
        self._client, self._setup, self._read_outcome = client, setup, read_outcome
        self._fetcher = Fetcher(setup)
        self._stores: dict[str, Store] = {}
        self._tasks: dict[AttemptId, asyncio.Task[Outcome]] = {}

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        if saved := read_json(folder.outcome):
            return Outcome.model_validate(saved)
        if request.id not in self._tasks:
            self._tasks[request.id] = asyncio.create_task(self._see_through(request, folder))
            self._tasks[request.id].add_done_callback(partial(self._tasks.pop, request.id))
        return await asyncio.shield(self._tasks[request.id])

    async def _see_through(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        store = self._store_at(str(request.spec.store))
        keeper = Keeper(self._setup, store, request, folder)
        is_fetched = folder.started.exists() or (read_json(folder.fetch) or {}).get("state") == "done"
        is_waiting = must_fetch(request) and is_supervised(folder) and not is_fetched
        async with background(
            keeper.keep_copying_log(), *([self._fetcher.fetch(store, request, folder)] if is_waiting else [])
        ):
            outcome = await self._read_outcome(request, folder)
        outcome = await keeper.keep(outcome)
        with logging_failures(f"Could not save the outcome of job {request.id.job}", OSError):
            write_json(folder.outcome, outcome.model_dump(mode="json"))
        return outcome

    def _store_at(self, location: str) -> Store:
        if location not in self._stores:
            self._stores[location] = Store(location, self._client.namespace, self._setup.pool)
            with logging_failures("Could not note the store", OSError):
                write_json(
                    self._setup.dirs.stores, sorted({location, *(read_json(self._setup.dirs.stores) or ())})
                )
        return self._stores[location]
