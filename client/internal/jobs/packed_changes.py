"""Cancels or changes one index of an array with packs, which may have no workflow to be told."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.engine import names
from mulligan.engine.attempt.cancellations import MOST_CANCELLATIONS, Cancellations
from mulligan.engine.errors import InputError
from mulligan.engine.job.state import State

if TYPE_CHECKING:
    from mulligan.client.internal.jobs.client import JobClient

_PATIENCE_SECONDS, _PAUSE = 15.0, 0.1


async def cancel_indices(jobs: "JobClient", job_ids: Sequence[str], by: str) -> list[bool]:
    """Cancel indices through their arrays, which know where each is. Return False for each that had ended."""
    client, by_array = jobs.pool.client, defaultdict[str, list[int]](list)
    records = await for_each(job_ids, jobs.one_job)
    unfinished = [each for each in records if not each.state.is_final]
    for each in unfinished:
        by_array[each.id.rpartition(".")[0]].append(each.index or 0)
    for array, indices in by_array.items():
        if len((await jobs.cancellations(array)).cancellers) + len(indices) > MOST_CANCELLATIONS:
            raise InputError(
                f"at most {MOST_CANCELLATIONS:,} jobs of {array} can be cancelled ahead of their turns. "
                "Cancel the array, and submit the indices that you want."
            )
    for array, indices in by_array.items():
        ranges = (await envelope_of(client, array)).spec.index_ranges
        asked = Cancellations(by={by: tuple(ranges.position_of(each) or 0 for each in indices)})
        await rpc.signal_each(client, [array], names.CANCEL_INDICES_SIGNAL, asked)
    give_up = time.monotonic() + _PATIENCE_SECONDS

    async def until_it_cannot_start(job_id: str) -> bool:
        """Wait for the cancellation to arrive, as it will in the end. Return False if it came too late."""
        while time.monotonic() < give_up:
            if await rpc.describe(client, job_id):
                await rpc.cancel_job(client, job_id, by)
                break
            found = await jobs.packs.find(job_id)
            is_told = found and found.position in found.pack.cancelled.cancellers
            if is_told or (await jobs.one_job(job_id)).state.is_final:
                break
            await asyncio.sleep(_PAUSE)
        else:
            return True
        return (await jobs.one_job(job_id)).state not in (State.SUCCEEDED, State.FAILED)

    ids = [each.id for each in unfinished]
    in_time = set(compress(ids, await for_each(ids, until_it_cannot_start)))
    return [each.id in in_time for each in records]


async def workflow_for(jobs: "JobClient", job_id: str) -> str | None:
    """Return the workflow that takes a change for this job alone, or None if an index has ended in its pack.

    Such an index is taken out of its pack. If it runs, the others are instead.
    """
    client, give_up = jobs.pool.client, time.monotonic() + _PATIENCE_SECONDS
    while not await rpc.describe(client, job_id) and (found := await jobs.packs.find(job_id)):
        if found.is_alone:
            return found.pack.id
        if (state := (await jobs.one_job(job_id)).state).is_final and state is not State.FAILED:
            return None
        if time.monotonic() >= give_up:
            raise InputError(f"{job_id} is leaving its pack, and is not a job of its own yet. Ask later.")
        if not (found.has_left or (found.pack.notes and found.pack.notes.last is not None)):
            await rpc.signal_each(client, [found.pack.id], names.UNPACK_SIGNAL)
        await asyncio.sleep(3 * _PAUSE)
    return (await jobs.find(job_id)).id
