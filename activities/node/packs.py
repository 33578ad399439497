"""Runs a pack's indices one after another, each as an attempt of its own.

Their folders are the journal: after a restart the pack is driven again, and what has ended is only read.
Where it can, the driver hands a supervisor a batch of indices, and reads their ends behind it.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.guard import GuardedRunner
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.runner import BatchRunner, Runner, has_begun, has_lapsed
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.messages import AttemptRequest, Outcome, pack_outcome
from mulligan.engine.attempt.node_calls import files_removed
from mulligan.engine.attempt.pack import (
    PackCheck,
    PackProgress,
    holds_others_up,
    needs_agent_for_each_index,
    was_misjudged,
)
from mulligan.engine.model import json_bytes, moment
from mulligan.engine.retry.failure import Ending

_LEASE_INTERVAL = 0.5
_LOOK_INTERVAL = 0.05
# A batch's folders are made ahead, so batches grow only for as long as they are run to their ends.
_FIRST_BATCH, _LARGEST_BATCH = 32, 128
_CATCHING_UP_SECONDS = 1.5

log = logging.getLogger(__name__)


class PackDriver:
    """Drives one attempt of a pack, in a task that goes on between calls. What runs outlives the task."""

    def __init__(
        self, request: AttemptRequest, dirs: NodeDirs, runner: GuardedRunner, batches: BatchRunner | None
    ) -> None:
        assert request.pack
        self._request, self._range, self._dirs, self._runner = request, request.pack, dirs, runner
        self._batches = None if needs_agent_for_each_index(request) else batches
        self._pack, self._indices = dirs.pack(request.id), list(request.indices())
        self._outcomes: list[Outcome] = []
        self._room, self._seconds = request.pack.room, 0.0
        self._batch_size = _FIRST_BATCH
        self._batch_began_at: int | None = None
        # The folder of the index whose end is awaited.
        self.current: AttemptDir | None = None
        self.task = asyncio.create_task(self._drive())
        self.task.add_done_callback(self._log_failure)

    async def check(self, check: PackCheck) -> PackProgress:
        """Cancel indices, close the pack if one holds the others up, and say how far it has come."""
        self._cancel(check.cancel)
        seconds = time.time() - (self._current_began() or time.time())
        if check.closes or holds_others_up(self._request.spec.pack, seconds=seconds):
            self._pack.closed.touch()
        is_closed, begun = self._pack.closed.exists(), self._pack.count_begun()
        give_up = time.monotonic() + _CATCHING_UP_SECONDS
        while len(self._outcomes) + self._is_current_running < begun and time.monotonic() < give_up:
            await asyncio.wait([self.task], timeout=_LOOK_INTERVAL)
            if self.task.done():
                break
        began = self._current_began()
        return PackProgress(
            outcomes=tuple(self._outcomes[check.known :]),
            started_at=moment(began) if began else None,
            running_seconds=time.time() - began if began else 0,
            reached=self._range.first + max(begun, len(self._outcomes) + bool(began)) - 1,
            is_closed=is_closed,
        )

    @property
    def _is_current_running(self) -> bool:
        return bool(self.current and not self.current.result.exists())

    def _current_began(self) -> float | None:
        with suppress(OSError):
            return self.current.lease.lstat().st_mtime if self.current else None
        return None

    def _cancel(self, positions: Iterable[int]) -> None:
        for position in positions:
            if len(self._outcomes) <= (place := position - self._range.first) < len(self._indices):
                folder = self._dirs.attempt(self._indices[place].id)
                folder.path.mkdir(parents=True, exist_ok=True)
                write_json(folder.stop, Ending.CANCELLED.value)

    async def _drive(self) -> Outcome:
        ending, message = Ending.EXITED, None
        for position, index in enumerate(self._indices):
            folder = self._dirs.attempt(index.id)
            try:
                if position == 0:
                    self._cancel(self._range.cancelled.cancellers)
                if not await self._come_to(position, folder):
                    ending = self._reason_to_stop()
                    break
            except (OSError, RefusalError) as error:
                ending, message = Ending.RETURNED, f"Node {index.node} could not go on: {error}."
                break
            self._add(await self._outcome_of(index, folder))
        if self._batches:
            with logging_failures(f"Could not clean up after {self._request.id.job}", OSError):
                await self._batches.end_batch(self._pack)
        with logging_failures(f"Could not mark {self._request.id.job} as ended", OSError):
            self._pack.result.touch()
        if ending is Ending.LOST and not self._pack.lease.exists():
            message = files_removed(self._request).message
        return pack_outcome(ending, self._outcomes, message)

    async def _come_to(self, position: int, folder: AttemptDir) -> bool:
        """See that an index has begun, by whichever means. Return False if the pack ends before it."""
        while not await self._has_begun(position, folder) or self._was_let_go(position):
            while has_lapsed(self._pack) and not read_json(self._pack.stop):
                await asyncio.sleep(_LEASE_INTERVAL)
            if not self._goes_on():
                return False
            # A batch that did not get to its first index does not say why, and a single start will.
            if self._batches and self._batch_began_at != position:
                with logging_failures("Could not start a batch", OSError, RefusalError, level=logging.INFO):
                    await self._start_batch(self._batches, position)
                continue
            start = await self._runner.prepare(self._indices[position], folder)
            if self._pack.closed.exists():
                return False
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.join(self._pack)
            start()
            with logging_failures(f"Could not count the indices of {self._request.id.job}", OSError):
                self._pack.note_begun(position + 1)
            break
        return True

    async def _has_begun(self, position: int, folder: AttemptDir) -> bool:
        """Whether an index has begun, or been counted so. Wait for a batch that may yet come to it."""
        while not has_begun(self._runner, folder):
            if not self._runner.is_running(self._pack):
                return has_begun(self._runner, folder) or position < self._pack.count_begun()
            if position + 1 < self._pack.count_begun():
                return True
            with suppress(TimeoutError):
                await asyncio.wait_for(self._runner.until_ended(self._pack), _LOOK_INTERVAL)
        return True

    def _was_let_go(self, position: int) -> bool:
        """Whether an index is left to be a job, which may by now be running in the same folder."""
        return self._pack.closed.exists() and position >= self._pack.count_begun()

    async def _start_batch(self, batches: BatchRunner, position: int) -> None:
        if self._batch_began_at is not None:
            self._batch_size = min(2 * (position - self._batch_began_at), _LARGEST_BATCH)
        self._batch_began_at = position
        indices = self._indices[position : position + self._batch_size]
        # One that has begun is of an earlier attempt of the pack, and its folder is left as it is.
        indices = list(takewhile(self._is_new, indices)) if self._request.id.number > 1 else indices
        opened = await self._runner.admit(self._request, [each.id for each in indices])
        await batches.end_batch(self._pack)
        opened_indices = [each.but(spec=opened.spec) for each in indices]
        await batches.start_batch(opened_indices, self._pack, position, self._room)

    def _is_new(self, index: AttemptRequest) -> bool:
        return not has_begun(self._runner, self._dirs.attempt(index.id))

    async def _outcome_of(self, index: AttemptRequest, folder: AttemptDir) -> Outcome:
        if not (folder.result.exists() or has_begun(self._runner, folder)):
            await self._runner.end_without_files([folder])
            if not folder.result.exists():
                return files_removed(index)
        self.current = folder
        return await self._runner.outcome(index, folder)

    def _add(self, outcome: Outcome) -> None:
        self.current = None
        self._outcomes.append(outcome)
        self._room -= json_bytes(outcome)
        if outcome.started_at and outcome.finished_at:
            self._seconds += (outcome.finished_at - outcome.started_at).total_seconds()

    def _goes_on(self) -> bool:
        if self._reason_to_stop() is not Ending.EXITED or self._room <= 0 or self._pack.closed.exists():
            return False
        return not was_misjudged(self._request.spec.pack, seconds=self._seconds, indices=len(self._outcomes))

    def _reason_to_stop(self) -> Ending:
        """Return how the pack ends now, which is `EXITED` if nothing has stopped it."""
        last = self._outcomes[-1].ending if self._outcomes else None
        if not self._pack.lease.exists() or last is Ending.LOST:
            return Ending.LOST
        if reason := read_json(self._pack.stop):
            return Ending(reason)
        # The next index would fare the same. The pack is requeued, and if reclaimed is then booked in full.
        if last in (Ending.RECLAIMED, Ending.DRAINED):
            return last
        return Ending.DRAINED if self._pack.quitting.exists() else Ending.EXITED

    def _log_failure(self, task: asyncio.Task[Outcome]) -> None:
        """Log the driver's error, since no call may be waiting to raise it."""
        if not task.cancelled() and (error := task.exception()):
            log.error("Could not go on with %s.", self._request.id.job, exc_info=error)


async def recorded_outcomes(request: AttemptRequest, dirs: NodeDirs, runner: Runner) -> tuple[Outcome, ...]:
    """Return the outcomes of a pack that is given up, as far as they can be read with no gap."""
    outcomes = []
    for each in request.indices():
        if not read_json((folder := dirs.attempt(each.id)).result):
            break
        outcomes.append(await runner.outcome(each, folder))
    return tuple(outcomes)
