"""The pool's whole state in one payload, for continue-as-new.

Waiting jobs are stored by group, in columns of differences, because that compresses to a few bytes a job.
"""

import zlib
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.model import Model
from mulligan.engine.pool.machine import MOST_WAITING, PoolMachine
from mulligan.engine.pool.messages import Answer
from mulligan.engine.retry.plan import FailedAttempt
from mulligan.engine.scheduling.backlog import JobSetGroup
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.reservations import Reservation
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec

MOST_SNAPSHOT_BYTES = 1_500_000
_JOBS_PER_SLICE = 5_000


class _SavedJobSetGroup(Model):
    job_set: str
    jobs: list[str]
    priorities: list[float]
    age_steps: list[int]
    sequence_steps: list[int]
    attempts: list[int]
    coolable: list[str | None]


class _SavedShapeGroup(Model):
    queue: str
    shape: Shape
    moved_at: float
    stalled: bool
    set_groups: Annotated[list[_SavedJobSetGroup], Field(alias="lanes")]


class _SavedNode(Model):
    spec: NodeSpec
    address: str
    agent: str
    away_since: float | None


class _Snapshot(Model):
    format: Literal[1]
    config: Config
    nodes: list[_SavedNode]
    node_sequences: dict[str, int]
    groups: Annotated[list[_SavedShapeGroup], Field(alias="lines")]
    backoffs: list[tuple[str, str, float]]
    reservations: list[tuple[str, dict[str, int], float, float]]
    bookings: list[tuple[Booking, int, int]]
    failures: Annotated[list[tuple[FailedAttempt, int]], Field(alias="cases")]
    answers: list[Answer]
    remembered: dict[str, int]
    learned: Annotated[LearnedState, Field(alias="experience")]
    round_number: int
    last_round_start: float
    next_audit: float
    audit_cursor: str


def _steps(numbers: list[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *numbers])]


def _saved_set_group(set_group: JobSetGroup, pool: PoolMachine) -> _SavedJobSetGroup:
    priorities, ages, jobs = map(list, zip(*sorted(set_group.heap), strict=True))
    sequences, attempts = map(list, zip(*(pool.last_seen[job] for job in jobs), strict=True))
    return _SavedJobSetGroup(
        job_set=set_group.job_set.name,
        jobs=jobs,
        priorities=priorities,
        age_steps=_steps(ages),
        sequence_steps=_steps(sequences),
        attempts=attempts,
        coolable=[pool.learner.coolable.get(job) for job in jobs],
    )


def save(pool: PoolMachine) -> bytes:
    assert pool.is_quiet
    scheduler, backlog = pool.scheduler, pool.scheduler.backlog
    snapshot = _Snapshot(
        format=1,
        config=pool.config,
        nodes=[
            _SavedNode(spec=node.spec, address=node.address, agent=node.agent, away_since=node.away_since)
            for node in scheduler.fleet.nodes.values()
            if node.spec
        ],
        node_sequences=pool.node_sequences,
        groups=[
            _SavedShapeGroup(
                queue=group.queue.name,
                shape=group.asked,
                moved_at=group.moved_at,
                stalled=group in backlog.stalled,
                set_groups=[_saved_set_group(set_group, pool) for set_group in group.set_groups.values()],
            )
            for group in backlog.groups.values()
        ],
        backoffs=[
            (*key, each.backoff_deadline) for key, each in backlog.job_sets.items() if each.backoff_deadline
        ],
        reservations=[
            (
                each.waiter.job,
                {node.name: replicas for node, replicas in each.nodes.items()},
                each.made_at,
                each.review_at,
            )
            for each in scheduler.reservations.values()
        ],
        bookings=[(booking, *pool.last_seen[job]) for job, booking in scheduler.bookings.items()],
        failures=[(failed, pool.last_seen[failed.job][0]) for failed in pool.rounds.failures],
        answers=list(pool.answers.values()),
        remembered=pool.remembered,
        learned=pool.learned,
        round_number=pool.rounds.number,
        last_round_start=pool.rounds.last_start,
        next_audit=pool.next_audit,
        audit_cursor=pool.audit_cursor,
    )
    return zlib.compress(snapshot.model_dump_json().encode(), level=4)


def restore(name: str, saved: bytes, most_waiting: int = MOST_WAITING) -> Iterator[PoolMachine | None]:
    """Yields None between slices of the work, so that the caller can pause, and the pool at the end."""
    snapshot = _Snapshot.model_validate_json(zlib.decompress(saved))
    pool = PoolMachine(name, snapshot.config, most_waiting, snapshot.learned)
    scheduler, backlog = pool.scheduler, pool.scheduler.backlog
    for node in snapshot.nodes:
        scheduler.set_node(node.spec.name, node.spec, node.away_since)
        restored = scheduler.fleet.nodes[node.spec.name]
        restored.address, restored.agent = node.address, node.agent
    for count, _ in enumerate(_restore_jobs(snapshot, pool), 1):
        if count % _JOBS_PER_SLICE == 0:
            yield None
    for queue, job_set, deadline in snapshot.backoffs:
        backlog.back_off(backlog.job_sets[queue, job_set], deadline)
    for job, nodes, made_at, review_at in snapshot.reservations:
        waiter = backlog.waiters[job]
        held = {scheduler.fleet.nodes[node]: replicas for node, replicas in nodes.items()}
        scheduler.reservations[waiter.set_group.group] = Reservation(waiter, held, made_at, review_at)
    for failed, sequence in snapshot.failures:
        pool.rounds.gathered[failed.job] = failed
        pool.last_seen[failed.job] = sequence, failed.attempt
    pool.answers = OrderedDict((answer.job, answer) for answer in snapshot.answers)
    pool.remembered = OrderedDict(snapshot.remembered)
    pool.node_sequences = snapshot.node_sequences
    pool.rounds.number, pool.rounds.last_start = snapshot.round_number, snapshot.last_round_start
    pool.next_audit, pool.audit_cursor = snapshot.next_audit, snapshot.audit_cursor
    yield pool


def _restore_jobs(snapshot: _Snapshot, pool: PoolMachine) -> Iterator[None]:
    scheduler, backlog = pool.scheduler, pool.scheduler.backlog
    for booking, sequence, attempt in snapshot.bookings:
        scheduler.recover(booking)
        pool.last_seen[booking.job] = sequence, attempt
        yield
    for saved in snapshot.groups:
        group = backlog.group(scheduler.queues.leaf(saved.queue), saved.shape, saved.moved_at)
        if saved.stalled:
            backlog.stalled[group] = None
        for set_group in saved.set_groups:
            pool.learner.coolable |= {
                job: name for job, name in zip(set_group.jobs, set_group.coolable, strict=True) if name
            }
            columns = (
                set_group.jobs,
                set_group.priorities,
                accumulate(set_group.age_steps),
                accumulate(set_group.sequence_steps),
                set_group.attempts,
            )
            for job, priority, age, sequence, attempt in zip(*columns, strict=True):
                backlog.add(job, group, set_group.job_set, priority, age)
                pool.last_seen[job] = sequence, attempt
                yield
