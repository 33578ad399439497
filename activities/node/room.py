"""The agent's part in its node's memory: it books each attempt's start, and tells the pool what follows."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NoReturn

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from mulligan.activities.node.live import LiveAttempts, LiveEntry
from mulligan.activities.node.room_table import editing
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import logging_failures
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_room import NodeRoom
from mulligan.engine.attempt.use_reports import AttemptUse, UseReports
from mulligan.engine.model import batches
from mulligan.engine.pool.messages import MemoryUse, PeakReport
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.quantities import MEMORY

_REPORT_INTERVAL = 0.5
_REPORT_TIMEOUT = timedelta(seconds=30)
_REPORTS_A_MESSAGE = 1_000

log = logging.getLogger(__name__)


class RoomKeeper:
    def __init__(self, client: Client, setup: NodeSetup, live: LiveAttempts) -> None:
        self._client, self._setup, self._live = client, setup, live
        self._keys: dict[AttemptId, bytes] = {}
        # In a cluster, its own scheduler has the last word, and the table only carries reports.
        self._is_cluster = setup.spec.runtime is Runtime.POD
        self._has_work = asyncio.Event()
        self._reports = UseReports()
        # The last agent may have left a pause or its end untold.
        self._must_tell_all = True

    def admit(self, entry: LiveEntry) -> bool:
        """Book a new attempt's memory. Return False if the node has no room, or others wait for some."""
        if self._is_cluster and not entry.growth:
            return True
        key, holding = self._key_of(entry.id), entry.first_holding
        with self._editing() as room:
            if self._is_cluster:
                room.holdings[key] = holding
            elif not room.admit(key, holding, time.time()):
                self._drop_ended(room)
                if not room.admit(key, holding, time.time()):
                    # The pool saw room that is not there.
                    self._must_tell_all = True
                    del self._keys[entry.id]
                    return False
        if entry.growth:
            self._has_work.set()
        return True

    def restore(self) -> None:
        """Make the table agree with the live attempts, which another agent may have started."""
        self._has_work.set()
        with logging_failures("Could not restore the table of its memory", OSError), self._editing() as room:
            room.holdings = {
                self._key_of(attempt): room.holdings.get(self._key_of(attempt), entry.first_holding)
                for attempt, entry in self._live.entries.items()
            }
            self._drop_ended(room)

    def release(self, attempt: AttemptId) -> None:
        if key := self._keys.pop(attempt, None):
            with (
                logging_failures(f"Could not free the room of {attempt.job}", OSError),
                self._editing() as room,
            ):
                room.holdings.pop(key, None)

    async def keep_reporting(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await asyncio.sleep(_REPORT_INTERVAL)
            if not (uses := self._uses()):
                self._has_work.clear()
            tell_all, self._must_tell_all = self._must_tell_all, False
            for peaks in batches(self._reports.due(uses, time.time(), tell_all=tell_all), _REPORTS_A_MESSAGE):
                try:
                    await self._report(peaks)
                except (RPCError, WorkflowFailureError) as error:
                    log.warning("Could not tell the pool of the memory in use: %s", error)
                    self._must_tell_all = True

    @contextmanager
    def _editing(self) -> Iterator[NodeRoom[bytes]]:
        with editing(self._setup.dirs.room_table) as room:
            was_removed = not room.memory
            room.memory = self._setup.spec.resources.get(MEMORY, 0)
            if was_removed:
                entries = (each for each in self._live.entries.values() if each.id in self._keys)
                room.holdings = {self._keys[each.id]: each.first_holding for each in entries} | room.holdings
            yield room

    def _key_of(self, attempt: AttemptId) -> bytes:
        if attempt not in self._keys:
            self._keys[attempt] = self._setup.dirs.attempt(attempt).room_key
        return self._keys[attempt]

    def _drop_ended(self, room: NodeRoom[bytes]) -> None:
        """Free the room that no supervisor has freed: an ended pack's, or that of one that was killed."""
        running = {
            key
            for attempt, key in self._keys.items()
            if not self._setup.dirs.attempt(attempt).result.exists()
        }
        room.holdings = {key: holding for key, holding in room.holdings.items() if key in running}

    def _uses(self) -> list[AttemptUse]:
        with self._editing() as room:
            if room.paused:
                self._drop_ended(room)
        uses = []
        for attempt, entry in self._live.entries.items():
            if entry.growth:
                # One that has ended is paused no more, though its outputs may keep it live for long.
                holding = room.holdings.get(self._keys.get(attempt, b""), entry.first_holding)
                uses.append(AttemptUse(attempt, entry.growth, holding))
        return uses

    async def _report(self, peaks: list[PeakReport]) -> None:
        """Report use through a control worker's outbox, lest a large fleet flood the pool with signals."""
        pool = self._setup.pool
        await self._client.execute_workflow(
            names.MEMORY_USE_WORKFLOW,
            args=[pool, MemoryUse(peaks=tuple(peaks))],
            id=names.memory_use_id(pool, os.urandom(8).hex()),
            task_queue=names.job_task_queue(pool),
            execution_timeout=_REPORT_TIMEOUT,
        )
