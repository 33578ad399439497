"""All that the pool sends or saves fits in Temporal's payloads, with random input at its limits."""

import random

import pytest

from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.model import json_bytes
from mulligan.engine.pool import snapshot, status
from mulligan.engine.pool.byte_budget import MOST_JOB_BYTES
from mulligan.engine.pool.machine import MOST_WAITING, PoolMachine
from mulligan.engine.pool.messages import Failed, Idle, NodeUpdate, Receipt, Running
from mulligan.engine.pool.node_registry import MOST_NODE_BYTES
from mulligan.engine.pool.status import next_cursor, page_of
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.retry.round import plan_now
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec, Toleration
from support.failures import failed_attempt
from support.pools import ask_of, four_byte_text, labelled_node, settle, summary
from support.specs import MI, config_of, node, shape
from support.world import restored

PAYLOAD = 2 * MI
# Temporal ends a workflow whose history passes 50 MiB, and a run adds 8 MiB to its snapshot.
LARGEST_SNAPSHOT = 40 * MI


def assert_fits(pool):
    parts = list(snapshot.save(pool))
    assert max(map(len, parts)) < PAYLOAD and sum(map(len, parts)) < LARGEST_SNAPSHOT
    loader = snapshot.SnapshotLoader("p")
    for part in parts:
        loader.add(part)
    return loader.pool


def paged(statuses):
    items, cursor = [], ""
    while cursor is not None:
        page = page_of(statuses(cursor))
        assert json_bytes(page) < PAYLOAD
        items, cursor = items + page, next_cursor(page)
    return items


def largest_shape(draw, **fields):
    tolerations = tuple(
        Toleration(key=four_byte_text(draw, 200), value=four_byte_text(draw, 200)) for _ in range(32)
    )
    selector = {four_byte_text(draw, 50): four_byte_text(draw, 200) for _ in range(64)}
    return shape(tolerations=tolerations, selector=selector, **fields)


def largest_node(draw, number, state="up"):
    labels = {four_byte_text(draw, 50): four_byte_text(draw, 200) for _ in range(256)}
    return NodeUpdate(sequence=1, state=state, spec=NodeSpec(name=f"n{number}", labels=labels))


def test_a_pool_holds_2000_labelled_nodes_with_50000_running_and_50000_waiting_jobs():
    pool, draw, plain = PoolMachine("p", Config()), random.Random(1), shape()
    for number in range(2_000):
        pool.handle(labelled_node(draw, number), 0)
    for number in range(50_000):
        placements = (Placement(f"node-{number % 2_000:04}"),)
        job = f"train-{draw.randbytes(12).hex()}"
        pool.handle(Running(job=job, sequence=1, attempt=1, queue="default", job_set=f"set-{number % 500}", resources=plain.resources, placements=placements), 0)  # fmt: skip
    for number in range(MOST_WAITING + 10):
        pool.handle(
            ask_of(f"train-{draw.randbytes(12).hex()}", number, shape=plain, job_set=f"set-{number % 500}"), 0
        )
    assert [answer.kind for answer in settle(pool)] == ["full"] * 10
    copy = assert_fits(pool)
    assert (len(copy.scheduler.bookings), len(copy.scheduler.backlog.waiters)) == (50_000, 50_000)
    assert (copy.scheduler.bookings, copy.last_seen, copy.job_bytes.used) == (pool.scheduler.bookings, pool.last_seen, pool.job_bytes.used)  # fmt: skip
    nodes = paged(lambda after: status.node_statuses(copy.scheduler, copy.learned, after))
    assert [(each.name, len(each.labels), each.jobs) for each in nodes] == [(f"node-{each:04}", 100, 25) for each in range(2_000)]  # fmt: skip


def test_past_the_limit_in_bytes_only_the_job_that_would_add_to_it_waits_outside_and_the_room_comes_back():
    pool, draw = PoolMachine("p", Config()), random.Random(2)
    asks = []
    while not pool.answers.unsent:
        names = {"queue": four_byte_text(draw, 50), "job_set": four_byte_text(draw, 50)}
        asks.append(ask_of(four_byte_text(draw, 63), shape=largest_shape(draw), **names))
        pool.handle(asks[-1], 0)
    pool.handle(ask_of("small"), 0)
    assert [(each.job, each.kind) for each in pool.answers.unsent.values()] == [(asks[-1].job, "full")]
    assert MOST_JOB_BYTES - MI < pool.job_bytes.used <= MOST_JOB_BYTES
    assert summary(assert_fits(pool)) == summary(pool)
    for job in list(pool.last_seen):
        pool.handle(Idle(job=job, sequence=2 * 10**12, attempt=1), 0)
    assert pool.job_bytes.used == 0
    pool.handle(asks[-1].but(sequence=2 * 10**12), 0)
    assert list(pool.scheduler.backlog.waiters) == [asks[-1].job]


def test_past_the_limit_in_bytes_absent_nodes_are_forgotten_and_then_the_new_node_is_refused():
    pool, draw, refused = PoolMachine("p", Config()), random.Random(3), {}
    pool.handle(largest_node(draw, 0, "away"), 0)
    while not refused:
        pool.handle(last := largest_node(draw, len(pool.scheduler.fleet.nodes) + len(pool.nodes.gone)), 0)
        refused = pool.step(0).refuse_nodes
    assert list(refused) == [last.spec.name] and "20 MiB" in refused[last.spec.name]
    assert (
        MOST_NODE_BYTES - MI < pool.nodes.bytes <= MOST_NODE_BYTES and "n0" not in pool.scheduler.fleet.nodes
    )
    assert summary(assert_fits(pool)) == summary(pool)
    pool.handle(ask_of("job"), 0)
    assert list(pool.scheduler.backlog.waiters) == ["job"]
    specs = paged(lambda after: status.node_specs(pool.scheduler, set(last.spec.labels), after))
    assert len(specs) == len(pool.scheduler.fleet.nodes)


@pytest.mark.parametrize("seed", range(3))
def test_a_round_and_its_answers_fit_in_payloads(seed):
    pool, draw = PoolMachine("p", config_of("{kind: Settings, roundInterval: 0s}")), random.Random(seed)
    pool.handle(NodeUpdate(sequence=1, state="up", spec=node("a")), 0)
    large = largest_shape(draw)
    for number in range(120):
        own = large.but(selector=dict(draw.sample(sorted(large.selector.items()), draw.choice([1, 64]))))
        job = four_byte_text(draw, 63)
        failed = failed_attempt(job, params=AttemptParams(shape=own))
        pool.handle(
            ask_of(job, shape=own) if number % 2 else Failed(job=job, sequence=1, attempt=1, failed=failed), 0
        )
    answered = set()
    while (todo := pool.step(1)).start_round or todo.deliver:
        assert json_bytes(todo.start_round) + json_bytes(todo.deliver) < PAYLOAD
        if todo.start_round:
            result = plan_now(todo.start_round, pool.scheduler.view())
            assert json_bytes(result) < PAYLOAD
            pool.round_finished(result, 1)
        answered |= {each.job for each in todo.deliver}
        pool.delivered(Receipt())
    assert len(answered) == 120


def test_failures_that_do_not_fit_in_a_snapshot_are_asked_for_again():
    pool, params = PoolMachine("p", Config()), AttemptParams(shape=largest_shape(random.Random(4)))
    jobs = [f"job-{number}" for number in range(400)]
    for job in jobs:
        pool.handle(Failed(job=job, sequence=1, attempt=1, failed=failed_attempt(job, params=params)), 0)
    copy = assert_fits(pool)
    kept = [each.job for each in copy.rounds.failures]
    assert 0 < len(kept) < 20 and kept + copy.step(0).resend == jobs


def test_what_is_learned_of_the_longest_names_fits_and_is_listed_in_pages():
    pool, draw = PoolMachine("p", Config()), random.Random(5)
    names = [(four_byte_text(draw, 50), four_byte_text(draw, 50)) for _ in range(500)]
    for number, (queue, template) in enumerate(names * 20):
        report = AttemptReport(queue=queue, template=template, attempt=1, result="Succeeded", finished_at=number, seconds=draw.random(), request=draw.getrandbits(40), peak=draw.getrandbits(40), blames={})  # fmt: skip
        pool.handle(Idle(job=f"j{number}", sequence=1, attempt=1, report=report), 0)
    copy = assert_fits(pool)
    templates = paged(lambda after: status.template_statuses(copy.learned, 0, after))
    assert [(each.queue, each.template, each.successes) for each in templates] == [
        (*each, 20) for each in sorted(names)
    ]


def test_nothing_stays_of_nodes_that_were_deleted_long_ago():
    pool = PoolMachine("p", Config())
    for number in range(3_000):
        spec = NodeSpec(name=f"n{number}")
        pool.handle(NodeUpdate(sequence=1, state="up", spec=spec), 0)
        pool.handle(NodeUpdate(sequence=2, state="gone", spec=spec), 0)
        report = AttemptReport(queue="q", template="t", attempt=1, result="Succeeded", finished_at=number, seconds=1, request=1, nodes=(spec.name,), blames={})  # fmt: skip
        pool.handle(Idle(job=f"j{number}", sequence=1, attempt=1, report=report), 0)
    copy = restored(pool)
    assert (copy.scheduler.fleet.nodes, copy.learned.health.nodes, copy.nodes.bytes) == ({}, {}, 0)
    assert len(copy.nodes.gone) == 2_000
