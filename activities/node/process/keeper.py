"""Puts what an attempt leaves behind into the store: its outputs, its checkpoint and its log."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.logs import has_large_stream, write_log, write_stream
from mulligan.activities.node.process.fetcher import RETRY_SECONDS
from mulligan.activities.node.process.outputs import AttemptOutputs
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.output_files import list_outputs
from mulligan.activities.store.store import KEPT, Store, StoreAwayError, attempt_key
from mulligan.activities.store.transfer import send
from mulligan.activities.tasks import first_of, logging_failures
from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.stored_files import (
    Kept,
    keeps_checkpoint,
    keeps_outputs,
    keeps_stream,
    patience_for_store,
    with_message,
    without_outputs,
)
from mulligan.engine.errors import InputError
from mulligan.engine.retry.failure import Ending

_LOG_INTERVAL = 60.0
# The time allowed for a log alone, and for all that a cancelled job leaves.
_BRIEF_SECONDS = 15.0

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, setup: NodeSetup, store: Store, request: AttemptRequest, folder: AttemptDir) -> None:
        self._dirs, self._store, self._request, self._folder = setup.dirs, store, request, folder
        self._outputs = AttemptOutputs(setup, store, request, folder)
        self._user = setup.user.ids if setup.user else None
        # There `run` reads the node's own disk.
        self._is_embedded = setup.is_embedded
        self._kept: Outcome | None = None
        self._away = f"the store {store.location} did not answer."

    async def keep_copying_log(self) -> NoReturn:
        """Copy the log to the store at intervals, in case the node is lost."""
        file, copied = self._dirs.log(self._request.id) / "log", 0
        while True:
            await asyncio.sleep(_LOG_INTERVAL)
            with logging_failures(
                f"Could not copy the log of job {self._request.id.job}", StoreAwayError, OSError
            ):
                if (size := await self._store.run(lambda: file.stat().st_size)) != copied:
                    await self._write_log(is_whole=False)
                    copied = size

    async def keep(self, outcome: Outcome) -> Outcome:
        """Store an attempt's files before its end is reported, so an absent store never causes a rerun."""
        request, checkpoint = self._request, self._dirs.checkpoint(self._request.id)
        has_checkpoint = (
            keeps_checkpoint(request, outcome) and not self._dirs.shared and any(checkpoint.glob("*"))
        )
        patience = patience_for_store(request, outcome, has_checkpoint=has_checkpoint)
        if self._keeps_stream(outcome) and await has_large_stream(self._dirs, request.id):
            # Cut short, it would all go through Temporal.
            patience = max(patience, _BRIEF_SECONDS)
        await first_of(
            self._keep_trying(outcome, patience, has_checkpoint=has_checkpoint),
            self._until_unwanted(patience),
        )
        if self._kept:
            await asyncio.to_thread(self._remove_unchanged_inputs)
        return self._kept or with_message(outcome, f"Its files are only on node {request.node}: {self._away}")

    async def _keep_trying(self, outcome: Outcome, patience: float, *, has_checkpoint: bool) -> None:
        give_up, has_warned = time.monotonic() + patience, False
        while True:
            try:
                self._kept = await self._send_all(outcome, has_checkpoint=has_checkpoint)
                return
            except StoreAwayError as error:
                self._away = str(error)
            if not has_warned:
                log.warning("Job %s has ended, and the node %s", self._request.id.job, self._away)
                has_warned = True
            if time.monotonic() >= give_up or self._is_cancelled():
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _until_unwanted(self, patience: float) -> None:
        """Return when the store is no longer worth waiting for, since one that hangs gives no error."""
        while patience and not self._is_cancelled():
            await asyncio.sleep(RETRY_SECONDS)
        await asyncio.sleep(_BRIEF_SECONDS)

    def _keeps_stream(self, outcome: Outcome) -> bool:
        return keeps_stream(self._request, outcome) and not self._is_embedded

    def _is_cancelled(self) -> bool:
        return bool(read_json(self._folder.stop) == Ending.CANCELLED)

    async def _send_all(self, outcome: Outcome, *, has_checkpoint: bool) -> Outcome:
        attempt, checkpoint = self._request.id, None
        with logging_failures(f"Could not keep the log of job {attempt.job}", OSError):
            await self._write_log(is_whole=True)
            if self._keeps_stream(outcome):
                await self._store.run(partial(write_stream, self._store, attempt, self._dirs.log(attempt)))
        if keeps_outputs(self._request, outcome):
            try:
                outcome = await self._outputs.send(outcome)
            except (InputError, OSError) as error:
                outcome = without_outputs(outcome, str(error))
        if has_checkpoint:
            try:
                checkpoint = await self._send_checkpoint()
            except (InputError, OSError) as error:
                outcome = with_message(outcome, f"Its checkpoint stays on its node: {error}")
        if checkpoint or outcome.outputs:
            outputs = outcome.outputs.digest if outcome.outputs else None
            kept = Kept(attempt=attempt.number, rank=attempt.rank, outputs=outputs, checkpoint=checkpoint)
            await self._store.run(
                partial(self._store.write, attempt_key(attempt, KEPT), kept.model_dump_json().encode())
            )
        return outcome

    async def _write_log(self, *, is_whole: bool) -> None:
        attempt = self._request.id
        await self._store.run(
            partial(write_log, self._store, attempt, self._dirs.log(attempt), is_whole=is_whole)
        )

    async def _send_checkpoint(self) -> str:
        attempt, root = self._request.id, self._dirs.checkpoint(self._request.id)
        write_json(self._dirs.checkpoint_user(attempt), attempt.number)
        listed, _ = await self._store.run(partial(list_outputs, root, ["."], self._user))
        return await send(self._store, root, listed, user=self._user)

    def _remove_unchanged_inputs(self) -> None:
        """Remove unchanged inputs, or each job of a sweep would keep a copy of the project for a day."""
        with (
            suppress(FileNotFoundError),
            logging_failures("Could not remove a job's inputs", PermissionError, level=logging.INFO),
        ):
            fetched_at = self._folder.fetch.stat().st_mtime_ns
            for _, _, files, parent in os.fwalk(self._folder.scratch):
                for name in files:
                    if os.stat(name, dir_fd=parent, follow_symlinks=False).st_ctime_ns <= fetched_at:
                        os.unlink(name, dir_fd=parent)
