"""Finds the jobs that a command is about."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeVar

from mulligan.adapters.slurm.commands.job_row import JobRow
from mulligan.adapters.slurm.host_lists import entries_in
from mulligan.adapters.slurm.job_ids import among, is_numeric, is_own_number, our_id
from mulligan.adapters.slurm.script.predecessors import NUMBERS_LAST
from mulligan.client import (
    ArrayRecord,
    BlockingClient,
    InputError,
    JobRecord,
    SpecDetails,
    State,
    UnavailableError,
)
from mulligan.engine.spec.index_ranges import parse_array

# Slurm's `MinJobAge`: how long an ended job stays known to all but `sacct`.
LISTED_SECONDS = 300
_READ_AT_ONCE = 16
_LISTING_SECONDS = 10

T = TypeVar("T")


def until_listed(is_so: Callable[[], object], seconds: float = _LISTING_SECONDS) -> None:
    """Give the list of jobs, which lags, a while to show what a command has just done."""
    give_up = time.monotonic() + seconds
    pause = 0.01
    with suppress(UnavailableError):
        while not is_so() and time.monotonic() < give_up:
            time.sleep(pause)
            pause = min(pause * 3, 0.1)


def ids_in(written: str) -> list[str]:
    """Expand a list of ids, which may hold ranges as `squeue` prints them: `31000000_[2-9]`."""
    ids = []
    for entry in entries_in(written):
        if not (ranges := re.fullmatch(r"([0-9]+)_\[(.*)\]", entry)):
            ids.append(our_id(entry))
            continue
        try:
            ids += (our_id(f"{ranges[1]}_{index}") for index in parse_array(ranges[2]).indices)
        except ValueError as error:
            raise InputError(f"{entry[:60]}: {error}") from None
    return ids


class Rows:
    """Finds the rows of one command, and reads each record and spec for them once."""

    def __init__(self, client: BlockingClient) -> None:
        self.client = client
        self._read: dict[tuple[str, str], Any] = {}
        self._locks = defaultdict[tuple[str, str], threading.Lock](threading.Lock)

    def _once(self, kind: str, job_id: str, read: Callable[[], T]) -> T | None:
        with self._locks[kind, job_id]:
            if (kind, job_id) not in self._read:
                try:
                    self._read[kind, job_id] = read()
                except InputError:
                    self._read[kind, job_id] = None
        found: T | None = self._read[kind, job_id]
        return found

    def record(self, job_id: str) -> JobRecord | ArrayRecord | None:
        return self._once("record", job_id, lambda: self.client.get(job_id))

    def spec(self, job_id: str) -> SpecDetails | None:
        return self._once("spec", job_id, lambda: self.client.show(job_id, with_use=False).spec)

    def closed_at(self, job: JobRecord | ArrayRecord) -> float:
        """Find when a job ended that did not end with an attempt. The list may not have heard of that yet."""
        job_set = job.job_set_id
        listed = self._once(
            "set",
            job_set,
            lambda: {each.id: each for each in self.client.list_jobs(job_set_id=job_set, brief=True)},
        )
        found = (listed or {}).get(job.id) or (listed or {}).get(job.id.partition(".")[0])
        return found.ended_at.timestamp() if found and found.ended_at else time.time()

    def resolved(self, ids: Sequence[str]) -> list[str]:
        """Replace the plain numbers of arrays' jobs by their ids."""
        listed = self.client.list_jobs(since=NUMBERS_LAST, brief=True) if any(map(is_own_number, ids)) else []
        return list(dict.fromkeys(among(each, (job.id for job in listed)) for each in ids))

    def named(self, ids: Sequence[str]) -> list[JobRow]:
        """Return the rows of jobs and of whole arrays. An unknown id has none."""
        found: list[JobRow] = []
        for record in filter(None, in_parallel(self.record, self.resolved(ids))):
            if isinstance(record, JobRecord):
                found.append(JobRow(self, record))
                continue
            ahead = self._cancelled_ahead(record)
            made = [*record.job_ids(range(record.started)), *ahead]
            members = [JobRow(self, each) for each in in_parallel(self.record, made) if each]
            found += _with_pending_as_one([*members, *self._unmade(record, ahead, None)])
        return sorted(found, key=lambda row: row.order)

    def still_known(self, ids: Sequence[str]) -> list[JobRow]:
        """Return the named rows, less those that ended so long ago that only `sacct` would have them."""
        since = time.time() - LISTED_SECONDS
        return [row for row in self.named(ids) if (row.ended_at or since) >= since]

    def listed(self, *, since: float | None = None, name: str = "") -> list[JobRow]:
        """Return the rows of the jobs with numbers that are unfinished, or ended after a moment."""
        jobs = self.client.list_jobs(
            name=name if name and "," not in name else None,
            unfinished=since is None,
            since=None if since is None else datetime.fromtimestamp(max(since, 0), UTC),
            brief=True,
        )
        jobs = [each for each in jobs if is_numeric(each.id)]
        found = [JobRow(self, each) for each in jobs if not each.is_array]
        arrays = [each.id for each in jobs if each.is_array and each.state is not State.SUCCEEDED]
        for array in in_parallel(self.record, arrays):
            if isinstance(array, ArrayRecord):
                found += self._unmade(array, self._cancelled_ahead(array), {row.job_id for row in found})
        return sorted(_with_pending_as_one(found), key=lambda row: row.order)

    def _cancelled_ahead(self, array: ArrayRecord) -> set[str]:
        """Find the indices that were cancelled before their array came to them, which made jobs of them."""
        if array.started == array.size:
            return set()
        listed = self.client.list_jobs(job_set_id=array.job_set_id, state=State.CANCELLED, brief=True)
        indices = (each.id.partition(".") for each in listed)
        return {
            f"{number}.{index}"
            for number, _, index in indices
            if number == array.id
            and index.isdecimal()
            and (array.index_ranges.position_of(int(index)) or 0) >= array.started
        }

    def _unmade(self, array: ArrayRecord, ahead: set[str], known: Container[str] | None) -> list[JobRow]:
        """Make one row for an array's indices that are not jobs yet, or so new that the list lacks them."""
        ended = array.succeeded + array.failed + array.cancelled
        unmade = array.index_ranges.from_position(array.started) if array.started < array.size else ()
        indices = [each for each in unmade if f"{array.id}.{each}" not in ahead]
        if known is not None and not array.state.is_final and not ended:
            indices[:0] = (
                each
                for each in islice(array.index_ranges, array.started)
                if f"{array.id}.{each}" not in known
            )
        return [JobRow(self, array, indices)] if indices else []


def _with_pending_as_one(rows: Iterable[JobRow]) -> list[JobRow]:
    """Put those of each array's jobs that have not begun in one row, as Slurm does."""
    kept, pending = [], defaultdict[str, list[JobRow]](list)
    for row in rows:
        if row.index and row.state == "PENDING" and not row.attempts:
            pending[row.job_id.partition(".")[0]].append(row)
        else:
            kept.append(row)
    for alike in pending.values():
        kept.append(
            alike[0].of_indices(sorted({index for row in alike for index in row.indices or [int(row.index)]}))
        )
    return kept


def in_parallel(read: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
        try:
            return list(threads.map(read, items))
        finally:
            threads.shutdown(cancel_futures=True)
