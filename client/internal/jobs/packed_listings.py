"""Lists jobs as users know them: a pack's indices stand in its place."""

import asyncio
import logging
from collections.abc import AsyncIterator
from itertools import compress

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionStatus
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.selection import Listing, Selection
from mulligan.engine import names
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.state import State
from mulligan.engine.spec.index_ranges import IndexRanges

# A pack that runs answers only through a control worker, and a list must not need one.
_ANSWER_SECONDS = 5.0
_ARRAYS_A_QUERY = 50


async def jobs_and_indices(
    jobs: JobClient, selection: Selection, page: int | None = None
) -> AsyncIterator[tuple[WorkflowExecution | None, Listing]]:
    """Yield the selected jobs, each with its run unless it is in a pack. `page` is how many may be read."""
    seen: set[str] = set()
    is_answered = True
    async for run, job in _with_packs_in_any_state(jobs, selection, page):
        if job.id in seen:
            continue
        seen.add(job.id)
        if not names.is_pack_id(job.id):
            yield run, job
            continue
        indices = await _indices_of(jobs, job) if is_answered or job.state.is_final else None
        is_answered = is_answered and indices is not None
        for each in [job] if indices is None else indices:
            is_too_late = selection.unfinished and each.state.is_final
            if selection.includes(each) and not is_too_late and _is_active(each, selection):
                yield None, each


def _is_active(job: Listing, selection: Selection) -> bool:
    return not job.ended_at or job.ended_at.timestamp() >= (selection.active_since or 0)


async def _with_packs_in_any_state(
    jobs: JobClient, selection: Selection, page: int | None
) -> AsyncIterator[tuple[WorkflowExecution, Listing]]:
    """Also yield the packs in other states, since an index has its own. One that failed is in no pack."""
    async for found in jobs.search.runs(selection, page=page):
        yield found
    if selection.state in (State.FAILED, State.BACKOFF) or selection.whole_arrays:
        return
    if selection.state or selection.waiting:
        is_open = selection.waiting or not (selection.state and selection.state.is_final)
        wider = selection._replace(state=None, waiting=False, unfinished=selection.unfinished or is_open)
        arrays = [selection.array] if selection.array else await jobs.search.arrays(wider)
        for first in range(0, len(arrays), _ARRAYS_A_QUERY):
            async for found in jobs.search.runs(wider._replace(packs_of=arrays[first:][:_ARRAYS_A_QUERY])):
                yield found


async def _indices_of(jobs: JobClient, listed: Listing) -> list[Listing] | None:
    """List the indices that are still in a pack, the last first. Return None if it cannot be read."""
    kinds = (MulliganError, RPCError, TimeoutError)
    with logging_failures(f"Could not read {listed.id}", *kinds, level=logging.INFO):
        pack = await asyncio.wait_for(jobs.packs.read(listed.id), _ANSWER_SECONDS)
        ranges = (await envelope_of(jobs.pool.client, listed.id)).spec.index_ranges
        gone = await _made_jobs(jobs.pool.client, pack, ranges)
        inside = (each for each in reversed(pack.positions) if each not in gone)
        return [_listing_of(listed, pack, ranges, each) for each in inside]
    return None


async def _made_jobs(client: Client, pack: PackRecord, ranges: IndexRanges) -> set[int]:
    """Return the indices that are jobs of their own, or will be. A cancelled array makes no more."""
    array, left = pack.id.rpartition(".")[0], list(filter(pack.is_unpacked, pack.positions))
    run = await rpc.describe(client, array) if left else None
    if not run or run.status is not WorkflowExecutionStatus.CANCELED:
        return set(left)
    runs = await for_each(left, lambda each: rpc.describe(client, names.index_id(array, ranges[each])))
    return set(compress(left, runs))


def _listing_of(listed: Listing, pack: PackRecord, ranges: IndexRanges, position: int) -> Listing:
    state = State.CANCELLED if pack.is_unpacked(position) else pack.state_of(position)
    run = pack.run_of(position)
    ended_at = run.outcome.finished_at if run else listed.ended_at
    return listed.but(
        id=names.index_id(listed.id.rpartition(".")[0], ranges[position]),
        state=state,
        attempt_count=pack.attempts_of(position),
        last_category=None,
        ended_at=ended_at if state.is_final else None,
    )
