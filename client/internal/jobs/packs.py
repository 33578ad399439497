"""Reads the record of an index that has no workflow of its own, because it is in a pack."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from temporalio.client import Client
from temporalio.service import RPCError

from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.packs import find_pack
from mulligan.engine import names
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State

_MOST_KEPT = 16
# How long a reading of a pack that goes on is shared, and how long its node's answer is waited for.
_FRESH_SECONDS, _LOOK_SECONDS = 0.2, 2.5
_FIRST_PAUSE, _FIRST_WAIT, _LONGEST_WAIT = 0.03, 1.0, 5.0


class Found(NamedTuple):
    envelope: Envelope
    pack: PackRecord
    position: int

    @property
    def record(self) -> JobRecord:
        from mulligan.engine.job.packed_index import index_record

        return index_record(self.envelope, self.pack, self.position)

    @property
    def has_left(self) -> bool:
        """Whether it is to go on as an ordinary job."""
        return self.pack.is_unpacked(self.position)

    @property
    def is_alone(self) -> bool:
        """Whether it runs, and its pack has no other index left."""
        notes = self.pack.notes
        last = notes.last if notes and notes.last is not None else self.pack.positions[-1]
        return bool(notes) and self.position == last and self.pack.state_of(last) is State.RUNNING


class _Reading(NamedTuple):
    envelope: Envelope
    pack: PackRecord
    at: float


class PackReader:
    def __init__(self, client: Client, read: Callable[[str, bool], Awaitable[PackRecord]]) -> None:
        """Take `read`, which gives a pack's record, and can first wait for its end."""
        self._client = client
        self._read = read
        # The latest readings, by the packs' ids. Indices are mostly read in order.
        self._kept: dict[str, _Reading] = {}
        self._one_at_a_time = asyncio.Lock()

    async def record(self, job_id: str) -> JobRecord | None:
        if not (found := await self.find(job_id)):
            return None
        record = found.record
        if found.has_left and not (
            record.state.is_final or await rpc.is_open(self._client, str(found.envelope.array))
        ):
            # Its array ended before it became a job, unless it just has.
            return None if await rpc.describe(self._client, job_id) else record.but(state=State.CANCELLED)
        return record

    async def wait_a_while(self, pack_id: str, waited: float) -> None:
        """Wait for a pack's end, or until it is time to look at it again."""
        ending = asyncio.ensure_future(self._read(pack_id, True))
        try:
            await asyncio.wait([ending], timeout=min(_FIRST_WAIT + waited / 5, _LONGEST_WAIT))
        finally:
            ending.cancel()
        if ending.done() and (kept := self._kept.get(pack_id)):
            self._kept[pack_id] = kept._replace(pack=ending.result())

    async def read(self, pack_id: str) -> PackRecord:
        """Read a pack's record. One that runs is first asked to find out how far it has come."""
        pack = await self._read(pack_id, False)
        if not _takes_a_look(pack):
            return pack
        with logging_failures(f"Could not have {pack_id} ask its node", RPCError, level=logging.INFO):
            await self._client.get_workflow_handle(pack_id).signal(names.LOOK_SIGNAL)
            before, pause, give_up = pack.notes, _FIRST_PAUSE, time.monotonic() + _LOOK_SECONDS
            while pack.notes == before and pack.state is State.RUNNING and time.monotonic() < give_up:
                await asyncio.sleep(pause := pause * 1.5)
                pack = await self._read(pack_id, False)
            return pack
        return await self._read(pack_id, False)

    async def find(self, job_id: str) -> Found | None:
        if not (parts := names.split_index_id(job_id)):
            return None
        async with self._one_at_a_time:
            if kept := next((each for each in self._kept.values() if _place(each, *parts)), None):
                if (found := _place(kept, *parts)) and _still_holds(found, kept.at):
                    return found
                pack_id, envelope = kept.pack.id, kept.envelope
            elif located := await find_pack(self._client, *parts):
                pack_id, envelope = located
            else:
                return None
            self._kept.pop(pack_id, None)
            reading = self._kept[pack_id] = _Reading(envelope, await self.read(pack_id), time.monotonic())
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            return _place(reading, *parts)


def _place(reading: _Reading, array: str, index: int) -> Found | None:
    if reading.envelope.array != array:
        return None
    position = reading.envelope.spec.index_ranges.position_of(index)
    is_inside = position is not None and position in reading.pack.positions
    return Found(reading.envelope, reading.pack, position or 0) if is_inside else None


def _still_holds(found: Found, read_at: float) -> bool:
    is_settled = found.pack.state.is_final or found.pack.run_of(found.position) or found.has_left
    return bool(is_settled) or time.monotonic() < read_at + _FRESH_SECONDS


def _takes_a_look(pack: PackRecord) -> bool:
    if not (pack.state is State.RUNNING and (notes := pack.notes)) or notes.last is not None:
        return False
    return not notes.next_look_at or time.time() >= notes.next_look_at.timestamp()
