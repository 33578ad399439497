"""Which indices of an array are jobs, in packs or still to come, and how many may start now.

Here, as in packs, an index is known by its position: see `engine/spec/index_ranges.py`.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import islice

from mulligan.engine import names
from mulligan.engine.array.bitmaps import from_bitmap, to_bitmap
from mulligan.engine.attempt.cancellations import MOST_CANCELLATIONS, Cancellations
from mulligan.engine.attempt.messages import Pack
from mulligan.engine.attempt.pack import auto_size
from mulligan.engine.job.dependencies import HELD, why_held
from mulligan.engine.job.envelope import ArrayProgress, CountedOfPack, UnpackedIndices
from mulligan.engine.job.pack_record import IndexEnded, PackEnded
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.pool.messages import PackEstimate
from mulligan.engine.retry.manual import Overrides
from mulligan.engine.spec.job import JobSpec

DEFAULT_MAX_PARALLEL = 1_000
HIGHEST_MAX_PARALLEL = 10_000
_MOST_STARTED_AT_ONCE = 200
# Any of them may leave its pack, and is then kept by number.
_MOST_IN_PACKS = 50_000
_FIRST_SAMPLE_JOBS = 8


class EarlyReports:
    """Reports of jobs that the array has yet to start.

    A workflow that is reset gets all its later signals again at once, from jobs that will not report twice.
    """

    def __init__(self) -> None:
        self._jobs: dict[int, IndexEnded] = {}
        self._packs: dict[int, IndexEnded] = {}
        self.highest = -1

    def __bool__(self) -> bool:
        return bool(self._jobs or self._packs)

    def __contains__(self, index: int) -> bool:
        return index in self._jobs or index in self._packs

    def add(self, ended: IndexEnded) -> None:
        (self._packs if ended.pack else self._jobs)[ended.index] = ended
        self.highest = max(self.highest, ended.index)

    def take(self, index: int) -> IndexEnded | None:
        """Remove and return an index's report. A pack's comes first, as the index's job came from it."""
        return self._packs.pop(index, None) or self.take_job(index)

    def take_job(self, index: int) -> IndexEnded | None:
        return self._jobs.pop(index, None)


class RetryIndices(Model):
    indices: tuple[int, ...]
    failed_by: float
    overrides: Overrides | None = None
    by: str | None = None
    # Also end a hold, and bring back the jobs that it or a predecessor cancelled.
    resumes: bool = False


class ArrayIndices:
    def __init__(self, spec: JobSpec, progress: ArrayProgress) -> None:
        self._pack = spec.pack
        self._max_parallel = min(spec.max_parallel or DEFAULT_MAX_PARALLEL, HIGHEST_MAX_PARALLEL)
        self.record = progress.record
        self._unfinished = dict.fromkeys(progress.unfinished)
        self._packs = dict(progress.packs)
        self._counted, self.cancelled = dict(progress.counted), progress.cancelled
        self._unpacked = list(progress.unpacked)
        self.retries: dict[int, Overrides | None] = dict.fromkeys(
            progress.retries or from_bitmap(progress.retry_bitmap)
        )
        for overrides, bitmap in progress.retry_overrides:
            self.retries |= dict.fromkeys(from_bitmap(bitmap), overrides)
        self.retry_up_to = progress.retry_up_to
        self._makes_jobs = progress.makes_jobs
        self.held, self._max_failures = progress.held, spec.max_failures
        self._earlier_failures = progress.earlier_failures
        self._stalled = set(from_bitmap(progress.stalled))
        self._resuming = dict.fromkeys(from_bitmap(progress.resuming))
        self._estimate: PackEstimate | None = None
        self._ended_at_estimate = 0
        self._sample_jobs = _FIRST_SAMPLE_JOBS
        self._early = EarlyReports()

    @property
    def progress(self) -> ArrayProgress:
        overridden: dict[Overrides, list[int]] = defaultdict(list)
        for index, overrides in self.retries.items():
            if overrides:
                overridden[overrides].append(index)
        return ArrayProgress(
            record=self.record,
            unfinished=tuple(self._unfinished),
            retries=tuple(self.retries),
            retry_up_to=self.retry_up_to,
            retry_overrides=tuple((each, to_bitmap(indices)) for each, indices in overridden.items()),
            makes_jobs=self._makes_jobs,
            packs=self._packs,
            unpacked=tuple(self._unpacked),
            held=self.held,
            earlier_failures=self._earlier_failures,
            stalled=to_bitmap(self._stalled),
            resuming=to_bitmap(self._resuming),
            counted=self._counted,
            cancelled=self.cancelled,
        )

    @property
    def resumable(self) -> int:
        """How many jobs `resume` would bring back, or make."""
        unmade = self.record.size - self.record.started if self._makes_jobs else 0
        unpacked = sum(len(each.indices) for each in self._unpacked)
        return len(self._stalled) + len(self._resuming) + unmade + unpacked

    @property
    def members(self) -> dict[str, int]:
        """The array's unfinished jobs and packs by id, each with its first index."""
        jobs = {self.record.job_id(index): index for index in self._unfinished}
        return jobs | {names.pack_id(self.record.id, first): first for first in self._packs}

    @property
    def has_members(self) -> bool:
        return bool(self._unfinished or self._packs)

    @property
    def can_retry(self) -> bool:
        return bool(self.retries) and not self.held and self._room > 0

    @property
    def can_resume(self) -> bool:
        return bool(self._resuming) and not self.held and self._room > 0

    @property
    def can_start_unpacked(self) -> bool:
        return self._next_unpacked is not None and self._room > 0

    @property
    def _next_unpacked(self) -> int | None:
        return next((at for at, each in enumerate(self._unpacked) if not (self.held and each.is_held)), None)

    @property
    def can_start_new(self) -> bool:
        has_more = self._makes_jobs and not self.held and self.record.started < self.record.size
        return has_more and self._room > 0 and sum(self._packs.values()) < _MOST_IN_PACKS

    @property
    def wants_estimate(self) -> bool:
        """Whether to ask the pool for an estimate: at first, and whenever twice as many jobs have ended."""
        is_stale = not self._estimate or self._ended > 2 * self._ended_at_estimate
        return self._pack == "auto" and self.can_start_new and is_stale

    @property
    def is_sampling(self) -> bool:
        """Whether a few single jobs are still to find out how long one takes, before more start."""
        return (
            bool(self._estimate and self._estimate.seconds is None) and self._sample_jobs < self._max_parallel
        )

    @property
    def holds_early_reports(self) -> bool:
        return self._early.highest >= self.record.started

    def is_early(self, ended: IndexEnded) -> bool:
        """Whether the report is of a job or a pack that this run has yet to start."""
        if self.record.started <= ended.index < self.record.size:
            return True
        if ended.pack or ended.index in self._unfinished:
            return False
        if ended.index in self.retries:
            # A report of a failure may be a repeat of the one that led to the retry.
            return ended.state is not State.FAILED
        return any(ended.index in unpacked.indices for unpacked in self._unpacked)

    def count_early(self, ended: IndexEnded) -> None:
        if ended.index in self.retries:
            del self.retries[ended.index]
            self._count(ended.state, 1)
        else:
            self._early.add(ended)
            self._catch_up()

    def estimate_packs(self, estimate: PackEstimate) -> None:
        self._estimate = estimate.but(slots=min(estimate.slots, self._max_parallel))
        self._ended_at_estimate = self._ended

    def allow_more_sample_jobs(self) -> None:
        self._sample_jobs *= 2

    def add_retries(self, request: RetryIndices) -> None:
        # The failure of an index that is not counted yet is forgotten, and its next report counts.
        counted = (index for index in request.indices if not self._early.take_job(index))
        new = [index for index in counted if index not in self._unfinished and index not in self.retries]
        self.retries |= dict.fromkeys(new, request.overrides)
        self.retry_up_to = max(self.retry_up_to, request.failed_by)
        self.record = self.record.but(failed=self.record.failed - len(new))

    def resume(self) -> None:
        self.held, self._earlier_failures = None, self.record.failed
        self._resuming |= dict.fromkeys(sorted(self._stalled))
        self._stalled.clear()

    def take_resuming(self) -> list[int]:
        for index in (taken := list(islice(self._resuming, self._room))):
            self._unfinished[index] = self._resuming.pop(index)
        self._count(State.CANCELLED, -len(taken))
        return taken

    def take_retries(self) -> dict[int, Overrides | None]:
        taken = {index: self.retries.pop(index) for index in list(islice(self.retries, self._room))}
        self._unfinished |= dict.fromkeys(taken)
        return taken

    def take_unpacked(self) -> UnpackedIndices:
        unpacked, room = self._unpacked.pop(self._next_unpacked or 0), self._room
        if rest := unpacked.indices[room:]:
            self._unpacked.insert(0, unpacked.but(indices=rest))
        self._unfinished |= dict.fromkeys(unpacked.indices[:room])
        return unpacked.but(indices=unpacked.indices[:room])

    def take_new(self) -> tuple[tuple[int, ...], tuple[Pack, ...]]:
        indices: list[int] = []
        packs: list[Pack] = []
        first, in_packs = self.record.started, sum(self._packs.values())
        for _ in range(self._room):
            if first == self.record.size or in_packs >= _MOST_IN_PACKS or first in self._early:
                break
            if (count := self._pack_size(first)) == 1:
                indices.append(first)
            else:
                cancelled = self.cancelled.among(range(first, first + count))
                packs.append(Pack(first=first, count=count, cancelled=cancelled, reports_progress=True))
                in_packs += count
            first += count
        self._unfinished |= dict.fromkeys(indices)
        self._packs |= {pack.first: pack.count for pack in packs}
        self.record = self.record.but(started=first)
        self._catch_up()
        return tuple(indices), tuple(packs)

    def cancel(self, asked: Cancellations) -> dict[str, Cancellations]:
        """Note the cancellation of single indices. Return the jobs and packs that have to be told."""
        to_tell = {
            self.record.job_id(each): asked.among([each])
            for each in asked.cancellers
            if each in self._unfinished
        }
        asked = asked.without(self._unfinished)
        kept = asked.among(range(self.record.started, self.record.size))
        kept = kept.plus(asked.among({index for each in self._unpacked for index in each.indices}))
        for first, count in self._packs.items():
            if inside := asked.among(range(first, first + count)):
                # The array notes these too, since one may be leaving its pack just now.
                to_tell[names.pack_id(self.record.id, first)], kept = inside, kept.plus(inside)
        if len((noted := self.cancelled.plus(kept)).cancellers) <= MOST_CANCELLATIONS:
            self.cancelled = noted
        return to_tell

    def take_cancelled(self, positions: Collection[int]) -> Cancellations:
        """Forget, and return, the cancellations of indices that are becoming jobs."""
        taken, self.cancelled = self.cancelled.among(positions), self.cancelled.without(positions)
        return taken

    def count_ended(self, ended: IndexEnded) -> None:
        is_member = ended.index in (self._packs if ended.pack else self._unfinished)
        if ended.cached and is_member and ended.state.is_final:
            self.record = self.record.but(cached=self.record.cached + ended.cached)
        if ended.pack and is_member:
            self._count_pack(ended, ended.pack)
        elif not ended.pack and ended.index in self._unfinished:
            del self._unfinished[ended.index]
            self._count(ended.state, 1)
            if ended.reason == HELD and not self.held:
                self._resuming[ended.index] = None
            elif ended.reason:
                self._stalled.add(ended.index)

    def _count_pack(self, ended: IndexEnded, report: PackEnded) -> None:
        """Count what is new in a pack's report, and if that is its last, the rest as cancelled."""
        first, counted = ended.index, self._counted.pop(ended.index, CountedOfPack())
        gone = set(from_bitmap(counted.unpacked))
        if new := tuple(index for index in report.unpacked if index - first not in gone):
            self._unpacked.append(UnpackedIndices(pack=first, indices=new, is_held=ended.reason == HELD))
        gone.update(index - first for index in new)
        succeeded = max(report.succeeded, counted.succeeded)
        self._count(State.SUCCEEDED, succeeded - counted.succeeded)
        if not ended.state.is_final:
            self._counted[first] = CountedOfPack(succeeded=succeeded, unpacked=to_bitmap(gone))
            return
        count = self._packs.pop(first)
        self._count(State.CANCELLED, count - succeeded - len(gone))
        if self.cancelled:
            to_come = {index for each in self._unpacked if each.pack == first for index in each.indices}
            self.take_cancelled(set(range(first, first + count)) - to_come)

    def count_terminated(self, jobs: list[str]) -> None:
        members = self.members
        for job in filter(members.__contains__, jobs):
            is_pack = job == names.pack_id(self.record.id, members[job])
            nothing = PackEnded(succeeded=0, unpacked=()) if is_pack else None
            self.count_ended(IndexEnded(index=members[job], state=State.CANCELLED, pack=nothing))

    def _catch_up(self) -> None:
        """Count the jobs and packs that have already ended, instead of starting them."""
        if not self._early:
            return
        while ended := self._early.take(first := self.record.started):
            if not ended.pack:
                self._unfinished[first], count = None, 1
            elif ended.pack.count:
                count = self._packs[first] = ended.pack.count
            elif ended.state is State.CANCELLED:
                reached = max(ended.pack.unpacked, default=first) - first + 1
                least = max(reached, ended.pack.succeeded + len(ended.pack.unpacked))
                count = self._packs[first] = max(self._pack_size(first), least)
            else:
                count = self._packs[first] = ended.pack.succeeded + len(ended.pack.unpacked)
            self.record = self.record.but(started=first + count)
            self.count_ended(ended)
        waiting, self._unpacked = self._unpacked, []
        for unpacked in waiting:
            reports = {index: self._early.take_job(index) for index in unpacked.indices}
            for report in filter(None, reports.values()):
                self._count(report.state, 1)
            if rest := tuple(index for index, report in reports.items() if not report):
                self._unpacked.append(unpacked.but(indices=rest))

    @property
    def _room(self) -> int:
        at_once = self._sample_jobs if self.is_sampling else self._max_parallel
        return min(at_once - len(self._unfinished) - len(self._packs), _MOST_STARTED_AT_ONCE)

    @property
    def _ended(self) -> int:
        return self.record.succeeded + self.record.failed

    def _pack_size(self, first: int) -> int:
        left = self.record.size - first
        if self._pack == "auto":
            return min(auto_size(self._estimate, first, left), left) if self._estimate else 1
        return min(self._pack or 1, left)

    def _count(self, state: State, more: int) -> None:
        counter = state.value.lower()
        self.record = self.record.but(**{counter: getattr(self.record, counter) + more})
        if self._max_failures and self.record.failed - self._earlier_failures >= self._max_failures:
            self.held = self.held or why_held("its array", self._max_failures)
