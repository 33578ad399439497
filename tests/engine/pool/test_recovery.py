"""What a new run keeps of the one that it replaces."""

import json
import time
import zlib
from pathlib import Path

import pytest

from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.model import moment
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.inbox import UnreadSignals
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    CancelSet,
    Configured,
    Failed,
    Idle,
    Inbox,
    NodeUpdate,
    Resynced,
    ResyncRequest,
)
from mulligan.engine.pool.recovery import Fact, FinishedRound, Recovery
from mulligan.engine.pool.revision import REVISION, Replacement, RunState, replacement_for
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.settings import Settings
from support.failures import failed_attempt
from support.pools import ask_of, settle
from support.specs import load, node
from support.world import World, restored

STORED = Path(__file__).parents[2] / "stored"
UP = NodeUpdate(sequence=1, state="up", spec=node("a"))
NO_MEMORY = Shape(resources={"cpu": 1000})
BUSY = """
    {kind: Node, name: bad, resources: {cpu: 2, memory: 1Gi}}
    ---
    {kind: Node, name: good, resources: {cpu: 3, memory: 1Gi}}
    ---
    kind: RetryPolicy
    name: default
    retryLimit: 3
    cooldown: {afterFailures: 2, delay: 3s}
    rules: [{action: Retry, onExitCodes: {values: [1]}, mutate: {affinity: {avoidSameNode: prefer}}}]
    ---
    jobs:
""" + "".join(
    f"      - {{name: j{each}, template: t{each % 3}, command: x, resources: {{memory: 64Mi}}}}\n"
    for each in range(15)
)


class Recorded(World):
    """Keeps what the pool's history would."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.facts, finish, handle = [], self.pool.round_finished, self.pool.handle
        self.pool.handle = lambda message, now: (self.facts.append(Fact(now, message)), handle(message, now))
        self.pool.round_finished = lambda result, now: (
            self.facts.append(Fact(now, FinishedRound(self.pool.rounds.current, result))),
            finish(result, now),
        )


@pytest.mark.parametrize("snapshot_after", [0, 5, 11])
def test_a_snapshot_and_the_facts_since_give_all_that_the_pool_had_learned(snapshot_after):
    world = Recorded(
        load(BUSY), lambda request: ("exited", int(request.node == "bad" or request.spec.template == "t0"), 1)
    )
    for _ in range(snapshot_after):
        world.tick()
    parts, world.facts[:] = list(snapshot.save(world.pool)), []
    world.run()
    recovery = Recovery("p", world.pool.config)
    recovery.add_snapshot(parts, 0, is_of_this_revision=False)
    recovery.add_facts(world.facts)
    assert (recovery.finish(world.now).learned, recovery.errors) == (world.pool.learned, [])
    assert (
        list(world.pool.learned.health.quarantined) == ["bad"]
        and world.pool.learned.template("default", "t0").cooldown
    )


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (RunState(REVISION, is_open=True, task_attempt=2), None),
        (RunState(REVISION, is_open=True, task_attempt=3), Replacement.FAILING),
        (RunState(REVISION, is_open=False, has_failed=True), Replacement.FAILING),
        (RunState(REVISION, is_open=False), Replacement.ENDED),
        (RunState(REVISION, is_open=True, was_reset=True), Replacement.RESET),
        (RunState(REVISION, is_open=True, was_restored=True), Replacement.RESTORED),
        (RunState(REVISION - 1, is_open=True), Replacement.OUTDATED),
        (RunState(REVISION + 1, is_open=True, task_attempt=9), None),
        (RunState(REVISION + 1, is_open=False), None),
    ],
)
def test_a_worker_replaces_an_older_or_broken_run_and_never_a_newer_one(run, expected):
    assert replacement_for(run) is expected


def test_a_new_run_places_nothing_until_its_own_resync_has_ended():
    pool = PoolMachine("p", Config())
    pool.resync = ResyncRequest(id="ours", pool="p", began_at=moment(0))
    for message in (UP, ask_of("j"), Resynced(resync="an earlier run's")):
        pool.handle(message, 0)
    assert [bool(pool.step(now).resync) for now in (0, 29, 30)] == [True, False, True]
    pool = restored(pool)
    assert settle(pool) == []
    pool.handle(Resynced(resync="ours"), 0)
    assert [answer.kind for answer in settle(pool)] == ["grant"]


def recovered_from(messages, cpu_time=time.thread_time):
    recovery, facts = Recovery("p", Config()), [Fact(0, each) for each in (UP, *messages)]
    recovery.add_facts(facts)
    poison_messages = recovery.reject_poison_messages(facts, cpu_time)
    pool = restored(recovery.finish(0))
    pool.handle(UP, 0)
    return pool, [each.subject for each in poison_messages]


def test_input_that_made_the_pool_fail_is_set_aside_for_every_job_like_it_and_for_no_other():
    failed = Failed(
        job="f", sequence=1, attempt=1, failed=failed_attempt("f", params=AttemptParams(shape=NO_MEMORY))
    )
    pool, subjects = recovered_from([ask_of("good"), ask_of("array.0", shape=NO_MEMORY), failed])
    assert subjects == ["the failed message of job f", "the ask message of job array.0"]
    for message in (ask_of("array.1", 1, shape=NO_MEMORY), failed.but(sequence=2), ask_of("good")):
        pool.handle(message, 0)
    notice, planned, grant = settle(pool)
    assert (notice.job, notice.kind, planned.plan.decision, grant.kind) == (
        "array.1",
        "unschedulable",
        "fail_refused",
        "grant",
    )
    assert notice.message == "It was set aside, because it made the pool fail: KeyError('memory')."


def test_input_that_is_too_slow_for_a_workflow_task_is_set_aside(monkeypatch):
    clock, handle = [0], PoolMachine.handle

    def slowly(pool, message, now):
        if getattr(message, "job_set", "") == "slow":
            clock[0] += 3
        handle(pool, message, now)

    monkeypatch.setattr(PoolMachine, "handle", slowly)
    _, subjects = recovered_from([ask_of("a"), ask_of("b", job_set="slow")], lambda: clock[0])
    assert subjects == ["the ask message of job b"]


def test_a_node_that_was_deleted_stays_deleted():
    pool, _ = recovered_from([UP.but(sequence=2, state="gone")])
    assert pool.scheduler.fleet.nodes == {}


def test_a_configuration_at_fault_gives_way_to_the_latest_good_one_in_every_later_run(monkeypatch):
    good = Config(version=1, settings=Settings(round_interval=7))
    bad = Config(version=2, settings=Settings(round_interval=13), cordoned=("a",))
    handle = PoolMachine.handle

    def failing(pool, message, now):
        if isinstance(message, Configured) and message.config.settings.round_interval == 13:
            raise ZeroDivisionError
        handle(pool, message, now)

    monkeypatch.setattr(PoolMachine, "handle", failing)
    first, facts = Recovery("p", bad), [Fact(0, Configured(config=each)) for each in (good, bad)]
    first.add_facts(facts)
    assert [each.subject for each in first.reject_poison_messages(facts, time.thread_time)] == [
        "version 2 of the configuration"
    ]
    second = Recovery("p", bad)
    second.add_snapshot(list(snapshot.save(first.finish(0))), 0, is_of_this_revision=True)
    assert first.pool.config == second.finish(0).config == good.but(cordoned=("a",))


def success_of(template):
    report = AttemptReport(
        queue="q",
        template=template,
        attempt=1,
        result="Succeeded",
        finished_at=1,
        seconds=1,
        request=1,
        blames={},
    )
    return Idle(job=template, sequence=1, attempt=1, report=report)


def snapshot_that_knows(*templates):
    pool = PoolMachine("p", Config())
    for each in templates:
        pool.handle(success_of(each), 1)
    [part] = snapshot.save(pool)
    return part


def known_to(pool):
    return [each.name for each in pool.learned.templates.values()]


def test_an_unreadable_part_or_row_of_a_snapshot_loses_only_itself():
    rows = zlib.decompress(snapshot_that_knows("a", "b", "c"))
    damaged = b"{\n" + rows.replace(b'"name":"b"', b'"name":[]')
    recovery = Recovery("p", Config())
    parts = [b"no zlib", zlib.compress(damaged), snapshot_that_knows("d")]
    recovery.add_snapshot(parts, 0, is_of_this_revision=True)
    assert (known_to(recovery.finish(0)), len(recovery.errors)) == (["a", "c", "d"], 3)


def test_an_unreadable_template_in_a_snapshot_of_format_1_loses_only_itself():
    saved = json.loads(zlib.decompress((STORED / "0.3.0" / "pool.snapshot").read_bytes()))
    saved["experience"]["templates"]["default quick"]["attempts"] = "many"
    recovery = Recovery("p", Config())
    recovery.add_snapshot_of_format_1(zlib.compress(json.dumps(saved).encode()))
    assert (known_to(recovery.finish(0)), len(recovery.errors)) == (["failing"], 1)
    assert (recovery.pool.rounds.number, list(recovery.pool.learned.health.nodes)) == (
        saved["roundNumber"],
        ["a"],
    )


def test_an_unreadable_message_loses_none_of_the_others_in_its_signal():
    signal = Inbox(messages=tuple(map(success_of, "abc"))).model_dump_json()
    pool, unread = PoolMachine("p", Config()), UnreadSignals()
    unread.signals += ["[]", signal.replace('"job":"b"', '"job":[]')]
    assert len(unread.read_some(pool, 1)) == 2
    assert known_to(pool) == ["a", "c"]


def test_a_pool_that_winds_down_places_jobs_and_starts_nothing_slow():
    pool = PoolMachine("p", Config())
    pool.is_winding_down = True
    failed = Failed(job="f", sequence=1, attempt=1, failed=failed_attempt("f"))
    for message in (
        UP,
        failed,
        ask_of("c", job_set="gone"),
        CancelSet(queue=None, job_set="gone"),
        ask_of("j"),
    ):
        pool.handle(message, 100)
    assert [(each.job, each.kind) for each in settle(pool, 100)] == [("j", "grant")]
    assert pool.is_quiet and pool.wake_at(100) > 100
    assert {each.job for each in settle(restored(pool), 100)} == {"f", "c"}
