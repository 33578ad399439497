"""Puts what an attempt leaves behind into the store: its outputs, its checkpoint and its log."""

import asyncio
import logging
import math
import os
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from mulligan.activities.node.files.attempt_dir import AttemptDir, write_json
from mulligan.activities.node.files.use_files import curve_file
from mulligan.activities.node.logs import has_large_stream, write_curve, write_log, write_stream
from mulligan.activities.node.process.checkpoints import AttemptCheckpoint
from mulligan.activities.node.process.fetcher import RETRY_SECONDS
from mulligan.activities.node.process.outputs import AttemptOutputs
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.store import KEPT, Store, StoreAwayError, attempt_key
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
from mulligan.engine.spec.output_patterns import shared_folder_of

_LOG_INTERVAL = 60.0
# The time allowed for a log alone, and for all that a cancelled job leaves.
_BRIEF_SECONDS = 15.0

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, setup: NodeSetup, store: Store, request: AttemptRequest, folder: AttemptDir) -> None:
        self._dirs, self._store, self._request, self._folder = setup.dirs, store, request, folder
        self._outputs = AttemptOutputs(setup, store, request, folder)
        self.checkpoint = AttemptCheckpoint(setup, store, request)
        # There `run` reads the node's own disk.
        self._is_embedded = setup.is_embedded
        # The outcome, once the outputs are in the store.
        self._kept: Outcome | None = None
        self._is_all_kept = False
        self._away = f"the store {store.location} did not answer."

    async def keep_copying_log(self) -> NoReturn:
        """Copy the log and the curve of use to the store at intervals, in case the node is lost."""
        file, copied = self._dirs.log(self._request.id) / "log", 0
        while True:
            await asyncio.sleep(_LOG_INTERVAL)
            with logging_failures(
                f"Could not copy the log of job {self._request.id.job}", StoreAwayError, OSError
            ):
                await self._write_curve(is_whole=False)
                if (size := await self._store.run(lambda: file.stat().st_size)) != copied:
                    await self._write_log(is_whole=False)
                    copied = size

    async def keep(self, outcome: Outcome) -> Outcome:
        """Store an attempt's files before its end is reported, so an absent store never causes a rerun."""
        request = self._request
        has_checkpoint = keeps_checkpoint(request, outcome) and await self.checkpoint.needs_storing()
        if patience := patience_for_store(request, outcome, has_checkpoint=has_checkpoint):
            self._tell(f"is sending to {self._store.location}.")
        if self._keeps_stream(outcome) and await has_large_stream(self._dirs, request.id):
            # Cut short, it would all go through Temporal.
            patience = max(patience, _BRIEF_SECONDS)
        await first_of(self._keep_trying(outcome, patience), self._until_unwanted(patience))
        if not self._kept and keeps_outputs(request, outcome):
            outcome = without_outputs(outcome, "the job was cancelled before the store had them.")
        outcome = self._kept or outcome
        if not self._is_all_kept:
            outcome = with_message(outcome, f"Its files are only on node {request.node}: {self._away}")
        with logging_failures(f"Could not save the outcome of job {request.id.job}", OSError):
            write_json(self._folder.outcome, outcome.model_dump(mode="json"))
            self._folder.unsent.unlink(missing_ok=True)
            self._folder.keeping.unlink(missing_ok=True)
            # Only now: an agent that listed the outputs again would take these for removed by the job.
            if self._is_all_kept:
                await asyncio.to_thread(self._remove_unchanged_inputs)
        return outcome

    def _tell(self, cause: str) -> None:
        with logging_failures(f"Could not note what job {self._request.id.job} waits for", OSError):
            write_json(self._folder.keeping, cause)

    async def _keep_trying(self, outcome: Outcome, patience: float) -> None:
        give_up, has_warned = time.monotonic() + patience, False
        while True:
            try:
                self._kept = self._kept or await self._send_log_and_outputs(outcome)
                self._kept, self._is_all_kept = await self._send_checkpoint(self._kept), True
                return
            except StoreAwayError as error:
                self._away = str(error)
            if patience == math.inf:
                self._tell(self._away)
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
        return self._folder.reason_to_stop() == Ending.CANCELLED

    async def _send_log_and_outputs(self, outcome: Outcome) -> Outcome:
        attempt = self._request.id
        with logging_failures(f"Could not keep the curve of job {attempt.job}", OSError):
            if curve_file(self._folder.path).exists():
                await self._write_curve(is_whole=True)
        with logging_failures(f"Could not keep the log of job {attempt.job}", OSError):
            await self._write_log(is_whole=True)
            if self._keeps_stream(outcome):
                await self._store.run(partial(write_stream, self._store, attempt, self._dirs.log(attempt)))
        if keeps_outputs(self._request, outcome):
            try:
                if not (shared_folder_of(self._request.spec) or self._folder.scratch.exists()):
                    raise InputError("its folder on the node was removed.")
                outcome = await self._outputs.send(outcome)
            except (InputError, OSError) as error:
                outcome = without_outputs(outcome, str(error))
        if outcome.outputs:
            kept = Kept(attempt=attempt.number, rank=attempt.rank, outputs=outcome.outputs.digest)
            await self._store.run(
                partial(self._store.write, attempt_key(attempt, KEPT), kept.model_dump_json().encode())
            )
        return outcome

    async def _write_curve(self, *, is_whole: bool) -> None:
        await self._store.run(
            partial(write_curve, self._store, self._request.id, self._folder.path, is_whole=is_whole)
        )

    async def _write_log(self, *, is_whole: bool) -> None:
        attempt = self._request.id
        await self._store.run(
            partial(write_log, self._store, attempt, self._dirs.log(attempt), is_whole=is_whole)
        )

    async def _send_checkpoint(self, outcome: Outcome) -> Outcome:
        try:
            if keeps_checkpoint(self._request, outcome):
                await self.checkpoint.store_at_end()
        except (InputError, OSError) as error:
            return with_message(outcome, f"Its checkpoint stays on its node: {error}")
        return outcome

    def _remove_unchanged_inputs(self) -> None:
        """Remove unchanged inputs, or each job of a sweep would keep a copy of the project for a day."""
        with (
            logging_failures("Could not remove a job's inputs", OSError, RecursionError, level=logging.INFO),
            suppress(FileNotFoundError),
        ):
            fetched_at = self._folder.fetch.stat().st_mtime_ns
            for _, _, files, parent in os.fwalk(self._folder.scratch):
                for name in files:
                    if os.stat(name, dir_fd=parent, follow_symlinks=False).st_ctime_ns <= fetched_at:
                        os.unlink(name, dir_fd=parent)
