"""Watches a node's elastic attempts: it keeps the node from running short, and tells the pool their use."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

from temporalio.client import Client, WorkflowFailureError
from temporalio.service import RPCError

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_use, write_json
from mulligan.activities.node.live import LiveAttempts
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.shared_limit import SharedLimit
from mulligan.activities.tasks import logging_failures
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.short_node import ElasticUse, UseReports, choose_victims
from mulligan.engine.model import batches
from mulligan.engine.pool.messages import MemoryUse, PeakReport
from mulligan.engine.spec.quantities import MEMORY, describe_memory

_LOOK_INTERVAL = 0.05
# The share of its time that the agent may spend looking.
_MOST_CPU_SHARE = 0.05
_REPORT_INTERVAL = 1.0
_REPORT_TIMEOUT = timedelta(seconds=30)
_REPORTS_A_MESSAGE = 1_000

log = logging.getLogger(__name__)


class MemoryGuard:
    def __init__(
        self,
        client: Client,
        setup: NodeSetup,
        live: LiveAttempts,
        folder_of: Callable[[AttemptId], AttemptDir],
    ) -> None:
        """Set the guard up. `folder_of` gives a pack the folder of its current index."""
        self._client, self._setup, self._live = client, setup, live
        self._folder_of = folder_of
        self._shared_limit = SharedLimit.of(setup)
        self._has_work = asyncio.Event()
        self._reports = UseReports()
        self._must_tell_all = False
        # Each attempt's highest peak and first beginning, which for a pack outlast an index.
        self._seen: dict[AttemptId, tuple[int, float]] = {}

    def needs(self) -> dict[AttemptId, int]:
        return {each.id: each.needed for each in self._uses()}

    def admit(self, request: AttemptRequest) -> None:
        """Give an elastic attempt its room. Call this once the attempt is live, and before it starts."""
        if request.elastic:
            self._has_work.set()
            if self._shared_limit:
                self._shared_limit.make(self._room(self._has_not_ended))

    def note_refusal(self) -> None:
        """Report all use next time, since a refusal shows that the pool saw room that is not there."""
        self._must_tell_all = True

    def close(self) -> None:
        if self._shared_limit:
            self._shared_limit.remove_if_empty()

    async def keep_watching(self) -> NoReturn:
        while True:
            # By the wall clock, a moment's stall would put off the next look for twenty times as long.
            began = time.thread_time()
            if not (uses := self._uses()):
                self._has_work.clear()
                self.close()
                await self._has_work.wait()
                continue
            self._has_work.set()
            self._stop_victims(uses)
            pause = max(_LOOK_INTERVAL, (time.thread_time() - began) / _MOST_CPU_SHARE)
            await self._resize_shared_limit()
            await asyncio.sleep(pause)

    async def keep_reporting(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await asyncio.sleep(_REPORT_INTERVAL)
            tell_all, self._must_tell_all = self._must_tell_all, False
            for peaks in batches(self._reports.due(self._uses(), tell_all=tell_all), _REPORTS_A_MESSAGE):
                try:
                    await self._report(peaks)
                except (RPCError, WorkflowFailureError) as error:
                    log.warning("Could not tell the pool of the memory in use: %s", error)
                    self._must_tell_all = True

    def _uses(self) -> list[ElasticUse]:
        uses, seen = [], {}
        for attempt, entry in self._live.entries.items():
            if entry.elastic:
                current, peak, began_at = read_use((folder := self._folder_of(attempt)).use)
                earlier_peak, first_began_at = self._seen.get(attempt, (0, 0.0))
                peak, began_at = seen[attempt] = max(peak, earlier_peak), first_began_at or began_at
                is_gone = folder.give_way.exists() or folder.result.exists()
                seconds = time.time() - began_at if began_at else None
                uses.append(ElasticUse(attempt, entry.elastic, 0 if is_gone else current, peak, seconds))
        self._seen = seen
        return uses

    def _room(self, counts: Callable[[AttemptId], bool] = lambda _: True) -> int:
        rigid = (entry for each, entry in self._live.entries.items() if not entry.elastic and counts(each))
        return max(self._setup.spec.resources[MEMORY] - sum(entry.resources[MEMORY] for entry in rigid), 0)

    def _stop_victims(self, uses: list[ElasticUse]) -> None:
        # Only when it looks short is it worth finding out which attempts ended unreported.
        if not choose_victims(uses, self._room()):
            return
        running = [
            each
            for each in uses
            if self._has_not_ended(each.id) and not self._folder_of(each.id).give_way.exists()
        ]
        victims = choose_victims(running, self._room(self._has_not_ended))
        for use in (each for each in running if each.id in victims and each.current):
            log.info(
                "The node is short of memory. Stopping job %s, at %s.",
                use.id.job,
                describe_memory(use.current),
            )
            with logging_failures(f"Could not stop job {use.id.job}", OSError):
                write_json(self._folder_of(use.id).give_way, victims[use.id].value)

    async def _resize_shared_limit(self) -> None:
        # The limit cannot go below what is in use. The next look tries again.
        with logging_failures("Could not resize the elastic attempts' cgroup", OSError, level=logging.INFO):
            if self._shared_limit and not self._shared_limit.has_limit(
                limit := self._room(self._has_not_ended)
            ):
                await asyncio.to_thread(self._shared_limit.resize, limit)

    def _has_not_ended(self, attempt: AttemptId) -> bool:
        return not self._setup.dirs.attempt(attempt).result.exists()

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
