"""Reads the record of an index that has no workflow of its own, because it is in a pack."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from temporalio.client import Client

from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.engine import names
from mulligan.engine.attempt.pack import possible_firsts
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State

_UNPACKED_POLL = 0.5


@dataclass(frozen=True)
class Found:
    envelope: Envelope
    pack: PackRecord
    position: int

    @property
    def record(self) -> JobRecord:
        from mulligan.engine.job.machine import JobMachine

        envelope, pack, run = self.envelope, self.pack, self.pack.run_of(self.position)
        assert envelope.array
        index = envelope.spec.index_ranges[self.position]
        alone = envelope.but(pack=None, progress=None, index=index, packed_run=run)
        record = JobMachine(names.index_id(envelope.array, index), alone, 0).record
        if run or (pack.state.is_final and pack.is_unpacked(self.position)):
            return record
        if pack.state.is_final:
            return record.but(state=pack.state, message=None)
        note = f"It is in the pack {pack.id}, which reports its indices when it ends."
        return record.but(state=pack.state, message=note, waits_for="pack")


class PackReader:
    def __init__(self, client: Client, read: Callable[[str, bool], Awaitable[PackRecord]]) -> None:
        """Take `read`, which gives a pack's record, and can first wait for its end."""
        self._client = client
        self._read = read
        # Indices are mostly read in order.
        self._last: tuple[Envelope, PackRecord] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def record(self, job_id: str) -> JobRecord | None:
        if not (found := await self._find(job_id)):
            return None
        record, is_over = found.record, found.pack.state.is_final
        if (
            is_over
            and not record.state.is_final
            and not await rpc.is_open(self._client, str(found.envelope.array))
        ):
            # The index left its pack, and its array ended before it became a job, unless it just has.
            return None if await rpc.describe(self._client, job_id) else record.but(state=State.CANCELLED)
        return record

    async def pack_of(self, job_id: str) -> str | None:
        return found.pack.id if (found := await self._find(job_id)) else None

    async def wait(self, job_id: str) -> JobRecord | None:
        """Wait for a packed index's end. Return None once the index has become a job of its own."""
        while found := await self._find(job_id):
            await self._read(found.pack.id, True)
            if (record := await self.record(job_id)) and record.state.is_final:
                return record
            if await rpc.describe(self._client, job_id):
                break
            await asyncio.sleep(_UNPACKED_POLL)
        return None

    async def _find(self, job_id: str) -> Found | None:
        if not (parts := names.split_index_id(job_id)):
            return None
        array, index = parts
        async with self._one_at_a_time:
            if not (self._last and self._last[1].state.is_final and _holds(*self._last, array, index)):
                self._last = await self._look_up(array, index)
            position = self._last[0].spec.index_ranges.position_of(index) if self._last else None
            return Found(*self._last, position) if self._last and position is not None else None

    async def _look_up(self, array: str, index: int) -> tuple[Envelope, PackRecord] | None:
        found = await rpc.describe(self._client, array)
        if not found or found.workflow_type != names.ARRAY_WORKFLOW:
            return None
        spec = (await envelope_of(self._client, array)).spec
        if not spec.pack or (position := spec.index_ranges.position_of(index)) is None:
            return None
        for first in possible_firsts(spec.pack, position):
            if await rpc.describe(self._client, pack_id := names.pack_id(array, first)):
                candidate = await envelope_of(self._client, pack_id), await self._read(pack_id, False)
                return candidate if _holds(*candidate, array, index) else None
        return None


def _holds(envelope: Envelope, pack: PackRecord, array: str, index: int) -> bool:
    position = envelope.spec.index_ranges.position_of(index)
    return (
        envelope.array == array and position is not None and pack.first <= position < pack.first + pack.count
    )
