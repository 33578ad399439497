"""Waiting for predecessors or a start time, telling followers, and reviving cancelled ones."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import islice
from typing import Literal, NamedTuple

from mulligan.engine import names
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, json_bytes, moment, timestamp
from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.spec.start_time import earliest_start
from mulligan.engine.words import count

DEPENDENCY_FAILED, HELD = "dependency_failed", "held"
# `retry` brings back the jobs that were cancelled for these reasons.
RESUMABLE = (DEPENDENCY_FAILED, HELD)
# A predecessor says when it ends, unless it was terminated, or was submitted earlier under a clientId.
_BETWEEN_CHECKS = BackoffCurve(initial_delay=15, max_delay=1800, jitter=0.3)
_MOST_NAMED = 3
# Later followers are kept in the workflow's memo, of which MySQL stores 64 KiB.
_MOST_LATER_FOLLOWER_BYTES = 16_000


class PredecessorEnded(Model):
    job: str
    state: State
    # It was looked up, and its open array may be about to run it again.
    may_change: bool = False


class HoldJobs(Model):
    """An instruction: have these jobs end as `HELD`, rather than start another attempt."""

    jobs: list[str]
    # None ends the hold of those that still run.
    why: str | None


def why_held(whose: str, max_failures: int) -> str:
    return f"It was held after {count(max_failures, 'failure')}, the maxFailures of {whose}."


@dataclass(frozen=True)
class CheckPredecessors:
    """An instruction: look these jobs up, and pass each that has ended to `handle_predecessor`."""

    jobs: list[str]


class NotifyFollowers(Model):
    """An instruction: tell the jobs that wait for this one how it ended."""

    followers: tuple[str, ...]
    ended: PredecessorEnded
    # Of an array: the indices that it never made into jobs, and the arrays that wait for those one by one.
    unmade: str | None = None
    arrays: tuple[str, ...] = ()


class Dependencies:
    def __init__(self, record: Record, envelope: Envelope, awaited: Iterable[str], now: float) -> None:
        self._job_id, self._envelope = record.id, envelope
        self.unfinished = dict.fromkeys(envelope.own_links(awaited))
        self._optional, self._failing = envelope.optional_predecessors, envelope.failing_predecessors
        # An array waits on behalf of its jobs.
        not_before = None if envelope.array else envelope.spec.not_before
        self.held_until = earliest_start(not_before, record.submitted_at) if not_before else None
        self.release(now)
        # Why the job will never run.
        self.failure: str | None = None
        self._unnotified, self._set_run = envelope.followers, envelope.set_run
        self._was_revived = bool(envelope.array and record.retried_by)
        # The followers that were submitted after this job.
        self.later_followers: list[str] = []
        self._checks = 0
        self._has_just_checked = False

    @property
    def is_waiting(self) -> bool:
        return bool(self.unfinished or self.held_until)

    @property
    def waits_for(self) -> Literal["predecessors", "time"] | None:
        return "predecessors" if self.unfinished else "time" if self.held_until else None

    @property
    def must_check(self) -> bool:
        return bool(self.unfinished) and not self._has_just_checked

    @property
    def message(self) -> str | None:
        named, more = ", ".join(islice(self.unfinished, _MOST_NAMED)), len(self.unfinished) - _MOST_NAMED
        waits = [f"{named}{f' and {more} more' if more > 0 else ''}"] if named else []
        waits += [timestamp(moment(self.held_until))] if self.held_until else []
        return f"It runs after {', and after '.join(waits)}." if waits else None

    def release(self, now: float) -> bool:
        """End the wait for `notBefore` if its time has come. Return whether this call ended it."""
        if has_come := self.held_until is not None and now >= self.held_until:
            self.held_until = None
        return has_come

    def handle(self, ended: PredecessorEnded) -> None:
        if ended.job not in self.unfinished or (ended.may_change and self._was_revived):
            return
        if ended.state is State.SUCCEEDED and ended.job in self._failing:
            self._give_up(f"It was to run after a failure of {ended.job}, which succeeded.")
        elif ended.state is State.SUCCEEDED or ended.job in self._optional:
            del self.unfinished[ended.job]
        else:
            fate = "failed" if ended.state is State.FAILED else "was cancelled"
            self._give_up(f"It was to run after {ended.job}, which {fate}.")

    def _give_up(self, failure: str) -> None:
        self.unfinished, self.held_until, self.failure = {}, None, failure

    def add_followers(self, followers: Iterable[str]) -> bool:
        """Add the followers that fit, and return whether any did. The rest find out by their own checks."""
        before, room = (
            len(self.later_followers),
            _MOST_LATER_FOLLOWER_BYTES - json_bytes(self.later_followers),
        )
        for follower in dict.fromkeys(followers):
            if follower not in self.later_followers and (room := room - json_bytes(follower) - 1) >= 0:
                self.later_followers.append(follower)
                self._unnotified += (follower,)
        return len(self.later_followers) > before

    def check(self) -> CheckPredecessors:
        self._checks += 1
        self._has_just_checked = True
        return CheckPredecessors(list(self.unfinished))

    def next_look(self, now: float) -> float:
        """Return when to check the predecessors again, or to start, whichever is sooner."""
        self._has_just_checked = False
        check = now + _BETWEEN_CHECKS.delay(self._checks, self._job_id) if self.unfinished else math.inf
        return min(check, self.held_until or math.inf)

    def notify_once(self, state: State, unmade: str | None = None) -> NotifyFollowers | None:
        linked, set_run, self._unnotified, self._set_run = self._unnotified, self._set_run, (), None
        # A pack's links by index are resolved as its indices are told of.
        is_pack = self._envelope.pack and self._envelope.pack.reports_progress
        followers = list(linked) if is_pack else self._envelope.own_links(linked)
        # An array tells of its own end, and its jobs only of their failures.
        if set_run and (not self._envelope.array or (state is State.FAILED and not self._envelope.pack)):
            followers.insert(0, set_run)
        arrays = [each.removesuffix(SAME_INDEX) for each in linked if unmade and each.endswith(SAME_INDEX)]
        if not (followers or arrays):
            return None
        ended = PredecessorEnded(job=self._job_id, state=state)
        return NotifyFollowers(followers=tuple(followers), ended=ended, unmade=unmade, arrays=tuple(arrays))


def whole_predecessors(envelope: Envelope) -> list[str]:
    return [each.removesuffix(SAME_INDEX) for each in envelope.predecessors]


def _with_its_array(job: str) -> set[str]:
    return {job, parts[0]} if (parts := names.split_index_id(job)) else {job}


class RevivalPlan(NamedTuple):
    # A job looks its predecessors up as it starts, so it must find their new runs: stage after stage.
    stages: list[list[str]]
    # Each job that stays cancelled, with a predecessor that will not succeed.
    blocked: dict[str, str]


def plan_revival(
    cancelled: Mapping[str, Envelope],
    may_succeed: Container[str],
    begun: Container[str] = (),
    doomed: Container[str] = (),
) -> RevivalPlan:
    """Order the jobs to revive. `may_succeed` has the succeeded, unfinished and retried predecessors.

    The arrays that have `begun` go on in any case. Those that are `doomed` will fail all the same.
    """
    plan, revived = RevivalPlan([], {}), set[str]()
    order = TopologicalSorter(
        {
            job: [
                each
                for predecessor in whole_predecessors(envelope)
                for each in _with_its_array(predecessor)
                if each in cancelled
            ]
            for job, envelope in cancelled.items()
        }
    )
    order.prepare()
    while ready := order.get_ready():
        for job in ready:
            optional = cancelled[job].optional_predecessors
            awaited = () if job in begun else cancelled[job].predecessors
            needed = (each for each in awaited if each not in optional and not each.endswith(SAME_INDEX))
            if hopeless := [
                each
                for each in needed
                if revived.isdisjoint(_with_its_array(each)) and each not in may_succeed
            ]:
                plan.blocked[job] = hopeless[0]
        if stage := [job for job in ready if job not in plan.blocked]:
            plan.stages.append(stage)
            revived.update(job for job in stage if job not in doomed)
        order.done(*ready)
    return plan
