"""The pool's whole state in one payload, for continue-as-new.

Waiting jobs are stored by lane, in columns of differences, because that compresses to a few bytes a job.
"""

import zlib
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Literal

from mulligan.engine.learning.learned_state import Experience
from mulligan.engine.model import Model
from mulligan.engine.pool.machine import MOST_WAITING, Pool
from mulligan.engine.pool.messages import Answer
from mulligan.engine.retry.plan import Case
from mulligan.engine.scheduling.backlog import Lane
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.reservations import Reservation
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec

MOST_SNAPSHOT_BYTES = 1_500_000
_JOBS_PER_SLICE = 5_000


class _Lane(Model):
    job_set: str
    jobs: list[str]
    priorities: list[float]
    age_steps: list[int]
    sequence_steps: list[int]
    attempts: list[int]
    coolable: list[str | None]


class _Line(Model):
    queue: str
    shape: Shape
    moved_at: float
    stalled: bool
    lanes: list[_Lane]


class _Node(Model):
    spec: NodeSpec
    address: str
    agent: str
    away_since: float | None


class _Snapshot(Model):
    format: Literal[1]
    config: Config
    nodes: list[_Node]
    node_sequences: dict[str, int]
    lines: list[_Line]
    backoffs: list[tuple[str, str, float]]
    reservations: list[tuple[str, dict[str, int], float, float]]
    bookings: list[tuple[Booking, int, int]]
    cases: list[tuple[Case, int]]
    answers: list[Answer]
    remembered: dict[str, int]
    experience: Experience
    round_number: int
    last_round_start: float
    next_audit: float
    audit_cursor: str


def _steps(numbers: list[int]) -> list[int]:
    return [after - before for before, after in pairwise([0, *numbers])]


def _saved_lane(lane: Lane, pool: Pool) -> _Lane:
    priorities, ages, jobs = map(list, zip(*sorted(lane.order), strict=True))
    sequences, attempts = map(list, zip(*(pool.heard[job] for job in jobs), strict=True))
    return _Lane(
        job_set=lane.job_set.name,
        jobs=jobs,
        priorities=priorities,
        age_steps=_steps(ages),
        sequence_steps=_steps(sequences),
        attempts=attempts,
        coolable=[pool.lessons.coolable.get(job) for job in jobs],
    )


def save(pool: Pool) -> bytes:
    assert pool.is_quiet
    scheduler, backlog = pool.scheduler, pool.scheduler.backlog
    snapshot = _Snapshot(
        format=1,
        config=pool.config,
        nodes=[
            _Node(spec=node.spec, address=node.address, agent=node.agent, away_since=node.away_since)
            for node in scheduler.fleet.nodes.values()
            if node.spec
        ],
        node_sequences=pool.node_sequences,
        lines=[
            _Line(
                queue=line.queue.name,
                shape=line.asked,
                moved_at=line.moved_at,
                stalled=line in backlog.stalled,
                lanes=[_saved_lane(lane, pool) for lane in line.lanes.values()],
            )
            for line in backlog.lines.values()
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
        bookings=[(booking, *pool.heard[job]) for job, booking in scheduler.bookings.items()],
        cases=[(case, pool.heard[case.job][0]) for case in pool.rounds.cases],
        answers=list(pool.answers.values()),
        remembered=pool.remembered,
        experience=pool.lessons.experience,
        round_number=pool.rounds.number,
        last_round_start=pool.rounds.last_start,
        next_audit=pool.next_audit,
        audit_cursor=pool.audit_cursor,
    )
    return zlib.compress(snapshot.model_dump_json().encode(), level=4)


def restore(name: str, saved: bytes, most_waiting: int = MOST_WAITING) -> Iterator[Pool | None]:
    """Yields None between slices of the work, so that the caller can pause, and the pool at the end."""
    snapshot = _Snapshot.model_validate_json(zlib.decompress(saved))
    pool = Pool(name, snapshot.config, most_waiting, snapshot.experience)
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
        scheduler.reservations[waiter.lane.line] = Reservation(waiter, held, made_at, review_at)
    for case, sequence in snapshot.cases:
        pool.rounds.gathered[case.job] = case
        pool.heard[case.job] = sequence, case.attempt
    pool.answers = OrderedDict((answer.job, answer) for answer in snapshot.answers)
    pool.remembered = OrderedDict(snapshot.remembered)
    pool.node_sequences = snapshot.node_sequences
    pool.rounds.number, pool.rounds.last_start = snapshot.round_number, snapshot.last_round_start
    pool.next_audit, pool.audit_cursor = snapshot.next_audit, snapshot.audit_cursor
    yield pool


def _restore_jobs(snapshot: _Snapshot, pool: Pool) -> Iterator[None]:
    scheduler, backlog = pool.scheduler, pool.scheduler.backlog
    for booking, sequence, attempt in snapshot.bookings:
        scheduler.recover(booking)
        pool.heard[booking.job] = sequence, attempt
        yield
    for saved in snapshot.lines:
        line = backlog.line(scheduler.queues.leaf(saved.queue), saved.shape, saved.moved_at)
        if saved.stalled:
            backlog.stalled[line] = None
        for lane in saved.lanes:
            pool.lessons.coolable |= {
                job: name for job, name in zip(lane.jobs, lane.coolable, strict=True) if name
            }
            columns = (
                lane.jobs,
                lane.priorities,
                accumulate(lane.age_steps),
                accumulate(lane.sequence_steps),
                lane.attempts,
            )
            for job, priority, age, sequence, attempt in zip(*columns, strict=True):
                backlog.add(job, line, lane.job_set, priority, age)
                pool.heard[job] = sequence, attempt
                yield
