import random

import pytest

from mulligan.engine.attempt.variables import mulligan_variables
from mulligan.engine.job.machine import Phase
from mulligan.engine.job.retry_state import MOST_RETURNS
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import CancelSet, Drain, NodeUpdate, Receipt
from support.pools import ask_of, labelled_node, settle
from support.specs import MI, config_of, load, node
from support.world import World

FLEET = """
    {kind: Node, name: a, resources: {cpu: 2, memory: 1Gi}}
    ---
    {kind: Node, name: b, resources: {cpu: 2, memory: 1Gi}}
    ---
    kind: RetryPolicy
    name: default
    retryLimit: 3
    backoff: {initialDelay: 5s}
    rules:
      - {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2}}}}
      - {action: Retry, onExitCodes: {values: [75]}}
"""


def jobs(*entries):
    return "jobs: [" + ", ".join(f"{{command: x, {entry}}}" for entry in entries) + "]"


MIXED = jobs(
    *(
        f"name: {kind}{n}, resources: {{memory: 64Mi}}"
        for kind in ("fine", "hungry", "flaky", "hopeless")
        for n in range(3)
    ),
    "name: flaky-gang, replicas: 3, resources: {memory: 64Mi}",
    "name: giant, resources: {memory: 9Gi}",
)


def mixed(request):
    name = request.spec.name
    if name.startswith("hungry") and request.resources["memory"] < 200 * MI:
        return "oom", 137, 2
    fails = name.startswith("hopeless") or (
        name.startswith("flaky") and request.id.number == 1 and request.id.rank == 0
    )
    return "exited", 75 if fails else 0, 2 if fails else 4


def summary(record):
    return (
        record.state,
        record.reason,
        [(each.memory_bytes, each.exit_code, each.decision, each.delay_seconds) for each in record.attempts],
    )


@pytest.mark.parametrize("seed", range(15))
def test_every_message_twice_or_late_changes_no_outcome_and_leaks_nothing(seed):
    calm = World(load(FLEET, MIXED), mixed).run()
    world = World(load(FLEET, MIXED), mixed, seed=seed)
    assert {name: summary(each) for name, each in world.run().items()} == {
        name: summary(each) for name, each in calm.items()
    }
    assert (world.pool.scheduler.bookings, world.pool.scheduler.backlog.waiters, world.pool.last_seen) == (
        {},
        {},
        {},
    )
    assert [calm[name].reason for name in ("hungry0", "hopeless0", "giant")] == [
        None,
        "fail_policy_limit",
        "unschedulable",
    ]


def test_a_message_older_than_the_pools_memory_leaks_nothing():
    world = World(load(FLEET, jobs("name: flaky, backoff: {initialDelay: 5m}")), mixed)
    job = world.jobs["flaky"].machine
    world.step()
    [(_, _, stale)] = world.mail
    while job.phase is not Phase.SLEEPING or world.mail:
        world.tick()
    world.pool.remembered.clear()
    world.pool.handle(stale, world.now)
    world.tick()
    assert "flaky" in world.pool.scheduler.bookings
    for _ in range(3):
        world.tick()
    assert (job.phase, world.pool.scheduler.bookings) == (Phase.SLEEPING, {})


def test_jobs_past_the_pools_limit_wait_outside_and_none_is_lost():
    world = World(load(FLEET, jobs(*(f"name: fine{n}" for n in range(20)))), mixed, most_waiting=3)
    for _ in range(3):
        world.tick()
        assert len(world.pool.scheduler.backlog.waiters) <= 3
    assert sum("full" in (job.machine.record.message or "") for job in world.jobs.values()) == 17
    assert {record.state for record in world.run().values()} == {"Succeeded"}


def test_a_drained_attempt_costs_no_budget_even_with_fail_fast():
    world = World(load(FLEET, jobs("name: fine, failFast: true")), mixed)
    while not world.requests:
        world.tick()
    world.pool.handle(Drain(node=world.requests[0].node), world.now)
    first, second = world.run()["fine"].attempts
    assert (first.subcategory, first.decision, second.exit_code) == ("drained", "requeue", 0)


def test_repeated_returns_are_delayed_and_bounded():
    record = World(load(FLEET, jobs("name: x")), lambda request: ("lease-returned", None, 0)).run()["x"]
    delays = [attempt.delay_seconds for attempt in record.attempts]
    assert (record.reason, len(delays), delays[0]) == ("fail_return_limit", MOST_RETURNS + 1, 0)
    assert 0 < delays[1] < delays[2] < delays[-2] <= 60


def test_an_attempt_that_was_handed_back_is_no_restart():
    endings = {1: ("lease-returned", None, 0), 2: ("oom", 137, 1), 3: ("exited", 0, 0)}
    world = World(load(FLEET, jobs("name: x")), lambda request: endings[request.id.number])
    world.run()
    assert [mulligan_variables(each, "", "")["MULLIGAN_RESTARTS"] for each in world.requests] == list("001")


def test_a_job_leaves_a_node_that_keeps_handing_it_back():
    world = World(
        load(FLEET, jobs("name: x")),
        lambda request: ("lease-returned", None, 0) if request.node == "a" else ("exited", 0, 0),
    )
    assert [attempt.node for attempt in world.run()["x"].attempts] == ["a", "a", "b"]


def test_with_no_nodes_a_job_waits_and_says_so():
    world = World(load(jobs("name: x")), mixed)
    for _ in range(5):
        world.tick()
    record = world.jobs["x"].machine.record
    assert (record.state, "the pool has no nodes" in record.message) == ("Queued", True)


def test_a_grant_does_not_wait_behind_a_cancelled_set_and_no_job_of_that_set_starts():
    pool = PoolMachine("default", config_of())
    pool.handle(labelled_node(random.Random(0), 0, labels=0), 0)
    for number in range(500):
        pool.handle(ask_of(f"job{number}", number), 0)
    pool.handle(CancelSet(queue=None, job_set="s"), 0)
    first = pool.step(0)
    pool.handle(ask_of("job499", 1_000), 0)
    pool.handle(ask_of("tiny", job_set="other"), 0)
    assert [(each.job, each.kind) for each in pool.step(0).deliver] == [("tiny", "grant")]
    pool.delivered(Receipt(), slowly=True)
    told = first.deliver_slowly + settle(pool)
    assert [(each.job, each.kind) for each in told] == [(f"job{number}", "cancel") for number in range(500)]


def test_the_start_of_each_backoff_is_logged_once():
    pool = PoolMachine(
        "p", config_of("{kind: Queue, name: default, properties: {application.unschedasks.backoff: 2}}")
    )
    pool.handle(NodeUpdate(sequence=1, state="up", spec=node("a", cpu=1)), 0)
    for job in "abc":
        pool.handle(ask_of(job), 0)
    said = "Job set s of queue default backs off for 30s, because at least 2 of its jobs found no node."
    assert [pool.step(now).warnings for now in (0, 1, 30)] == [[said], [], [said]]
