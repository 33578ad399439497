"""Growing in place and elastic memory in the real job, pool and node decisions, with scripted ramps."""

import random
from collections import Counter

import pytest

from mulligan.engine.pool import snapshot
from mulligan.engine.pool.messages import Resynced, ResyncRequest
from mulligan.engine.pool.recovery import Recovery
from mulligan.engine.simulation.finite_replay import POLICIES, replay_on_nodes
from mulligan.engine.simulation.first_run import first_run
from mulligan.engine.simulation.ramped_fleet import START, RampedFleet, RampedJob
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from support.invariants import check_scheduler
from support.specs import load, node
from support.world import restored

GI = 1 << 30
UP_TO_30 = "{action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2, max: 30Gi}}}}"


def job(request, ramp, seconds=1000, submitted=0, policy="elastic", **fields):
    spec = JobSpec(
        command="x", resources={"cpu": 0, "memory": int(request * GI)}, retry_policy=policy, **fields
    )
    return RampedJob(spec, [(at, int(use * GI)) for at, use in ramp.items()], seconds, submitted)


def fleet_of(jobs, documents="{kind: Settings}", nodes="a"):
    config = load(documents).check_config(Config())
    return RampedFleet(config, [node(name, memory="100Gi") for name in nodes], jobs)


def attempts_of(fleet, name):
    return fleet.jobs[name].machine.record.attempts


def advance_to(fleet, seconds):
    while fleet._events[0][0] <= START + seconds:
        fleet.advance()


def booked(fleet, name):
    return round(fleet.pool.scheduler.bookings[name].resources_of(0)["memory"] / GI, 1)


HARD = "{kind: RetryPolicy, name: hard, extends: default, growInPlace: false}"


def drawn_jobs(draw):
    jobs = {}
    for number in range(25):
        policy, replicas = draw.choice(["elastic", "elastic", "default", "hard"]), draw.choice([1, 1, 1, 2])
        request, seconds = draw.choice([1, 10, 40, 100]), draw.uniform(10, 600)
        most = request if policy == "hard" else draw.choice([request, 99.9])
        times = sorted(draw.uniform(0, seconds) for _ in range(draw.randint(1, 4)))
        ramp = {at: most * draw.choice([draw.random() ** 3, draw.random(), 1]) for at in times}
        jobs[str(number)] = job(
            request, ramp, seconds, draw.uniform(0, 900), policy, name=draw.choice("xy"), replicas=replicas
        )
    return jobs


@pytest.mark.parametrize("seed", range(25))
def test_nothing_waits_for_ever_and_only_elastic_jobs_are_ever_held_up_within_their_request(seed):
    draw, were_paused = random.Random(seed), set()
    fleet = fleet_of(jobs := drawn_jobs(draw), HARD, nodes="ab")
    while fleet.advance():
        for one in fleet.nodes.values():
            # A paused attempt has passed its booking by a byte.
            assert one.room.free >= -len(one.attempts)
            assert not one.attempts or len(one.room.paused) < len(one.attempts)
            for attempt in one.room.paused:
                holding, ran = one.room.holdings[attempt], one.attempts[attempt]
                were_paused.add(attempt)
                assert ran.waited < (60 if holding.is_replica else max(ran.worked, 60)) + 0.01
                assert ran.request.growth.is_elastic or holding.use > holding.request
                assert fleet.pool.scheduler.fleet.nodes[ran.request.node].free["memory"] <= 0
        check_scheduler(fleet.pool.scheduler)
        if draw.random() < 0.05:
            before, fleet.pool = fleet.pool.scheduler.bookings, restored(fleet.pool)
            assert fleet.pool.scheduler.bookings == before
    for name, script in jobs.items():
        own = Counter(each.subcategory or each.category for each in attempts_of(fleet, name)[:-1])
        del own["lease-returned"]
        assert (record := fleet.jobs[name].machine.record).state == "Succeeded", record.message
        is_elastic = script.spec.retry_policy == "elastic"
        stays_within = max(use for _, use in script.ramp) <= script.spec.resources["memory"]
        assert own["reclaimed"] <= is_elastic and (is_elastic or not stays_within or not own)
    assert were_paused, "no node ran short, so this seed shows nothing"


def test_by_default_a_booking_rises_only_past_the_request_never_falls_and_a_node_fills_exactly():
    ramp = {0: 1, 100: 50, 1000: 60, 1100: 1}
    fleet = fleet_of(
        {"j": job(50, ramp, 2000, policy="default"), "k": job(50, {0: 1}, 500, policy="default")}
    )
    seen = []
    for seconds in (90, 400, 1050, 1900):
        advance_to(fleet, seconds)
        seen.append((len(fleet.pool.scheduler.bookings), booked(fleet, "j")))
    assert seen == [(2, 50), (2, 50), (1, 65.1), (1, 65.1)]
    fleet.run()
    [attempt] = attempts_of(fleet, "j")
    assert (attempt.grew_from_bytes, attempt.peak_memory_bytes, attempt.is_elastic) == (
        50 * GI,
        60 * GI,
        False,
    )


def test_an_urgent_job_preempts_on_a_node_once_the_pause_there_is_over():
    jobs = {
        "grower": job(10, {0: 1, 500: 30}, 9000, policy="default"),
        "brief": job(30, {0: 1}, 700, policy="default"),
        "victim": job(60, {0: 1}, 9000, policy="default", preemptible=True, priority=9),
        "urgent": job(50, {0: 1}, 10, submitted=550, policy="default"),
    }
    (fleet := fleet_of(jobs)).run()
    assert 700 <= attempts_of(fleet, "urgent")[0].started_at.timestamp() - START < 710


def test_one_small_sample_does_not_crowd_honest_jobs_onto_a_node():
    honest = {str(number): job(44, {0: 1, 5: 43}, 30, submitted=10) for number in range(4)}
    (fleet := fleet_of({"trial": job(44, {0: 0.1}, 1)} | honest)).run()
    assert [len(attempts_of(fleet, each)) for each in honest] == [1] * 4


@pytest.mark.parametrize("learning", ["extends: elastic", "extends: default, learnMemory: true"])
def test_a_job_that_must_not_run_twice_is_never_sized_down(learning):
    def alike(use, at):
        return job(40, {0: use}, 100, at, "p", name="same", fail_fast=True)

    neighbour = job(60, {0: 60}, 9000, 900, "default")
    jobs = {"a": alike(1, 0), "b": alike(1, 300), "neighbour": neighbour, "large": alike(35, 1000)}
    fleet = fleet_of(jobs, f"{{kind: RetryPolicy, name: p, {learning}}}")
    fleet.run()
    assert [(each.memory_bytes // GI, each.exit_code) for each in attempts_of(fleet, "large")] == [(40, 0)]


def test_a_booking_follows_the_peak_and_falls_early_when_a_sibling_ends():
    fleet = fleet_of({"long": job(30, {0: 10, 200: 40, 300: 5}), "short": job(30, {0: 20}, 30)})
    seen = []
    for seconds in (10, 40, 70, 210, 310):
        advance_to(fleet, seconds)
        seen.append(booked(fleet, "long"))
    assert seen == [30, 22.5, 10.9, 43.4, 43.4]
    fleet.run()
    [attempt] = attempts_of(fleet, "long")
    assert (attempt.memory_bytes, attempt.memory_limit_bytes, attempt.peak_memory_bytes) == (
        30 * GI,
        100 * GI,
        40 * GI,
    )


def test_a_tenth_of_the_node_is_kept_for_growth_and_a_job_may_still_have_all_of_an_empty_one():
    jobs = {
        "first": job(50, {0: 49}),
        "second": job(40, {0: 1}, policy="default"),
        "whole": job(100, {0: 100}, submitted=5),
    }
    fleet = fleet_of(jobs | {"third": job(1, {0: 1}, submitted=1)})
    advance_to(fleet, 10)
    assert set(fleet.pool.scheduler.bookings) == {"first", "second"}
    fleet.run()
    assert [each.category for each in attempts_of(fleet, "whole")] == [None]


def test_an_oom_on_a_short_node_is_judged_at_the_size_reached_and_its_retry_is_booked_in_full():
    fleet = fleet_of({"rigid": job(60, {0: 1}, 500, policy="default"), "over": job(10, {0: 1, 100: 45})})
    advance_to(fleet, 590)
    assert booked(fleet, "over") == 80
    assert [(each.memory_bytes // GI, each.category) for each in attempts_of(fleet, "over")] == [
        (10, "oom"),
        (80, None),
    ]


@pytest.mark.parametrize(
    ("documents", "fields", "limit"),
    [
        ("{kind: RetryPolicy, name: p, extends: elastic, retryLimit: 2}", {}, 40),
        ("{kind: RetryPolicy, name: p, elasticMemory: true, retryLimit: 2}", {}, 10),
        ("{kind: RetryPolicy, name: p, extends: elastic, elasticMemory: false}", {}, 100),
        ("{kind: RetryPolicy, name: p, extends: elastic, growInPlace: false}", {}, None),
        ("{kind: RetryPolicy, name: p, extends: default, retryLimit: 1}", {"fail_fast": True}, 20),
        ("{kind: RetryPolicy, name: p, extends: default, retryLimit: 0}", {}, None),
        (
            "{kind: RetryPolicy, name: p, extends: default}\n---\n{kind: Settings, globalMaxRetries: 0}",
            {},
            None,
        ),
        (
            "{kind: RetryPolicy, name: p, extends: default, rules: [{action: Fail, onCategory: oom}]}",
            {},
            None,
        ),
        (f"{{kind: RetryPolicy, name: p, retryLimit: 9, rules: [{UP_TO_30}]}}", {}, None),
        (f"{{kind: RetryPolicy, name: p, retryLimit: 9, rules: [{UP_TO_30}], growInPlace: true}}", {}, 30),
        ("{kind: RetryPolicy, name: p, extends: elastic}", {"fail_fast": True}, 100),
        ("{kind: RetryPolicy, name: p, extends: elastic}", {"replicas": 2}, 50),
        (
            "{kind: RetryPolicy, name: p, extends: elastic}\n---\n{kind: Queue, name: default, maxResources: {memory: 25Gi}}",
            {},
            25,
        ),
    ],
)
def test_the_ceiling_is_the_most_that_the_policy_would_give_within_the_node_and_the_queue(
    documents, fields, limit
):
    fleet = fleet_of({"j": job(10, {0: 1}, policy="p", **fields)}, documents)
    fleet.run()
    assert attempts_of(fleet, "j")[0].memory_limit_bytes == (limit and limit * GI)


def test_a_pool_that_replaces_another_books_what_the_nodes_had_reported():
    fleet = fleet_of({"j": job(30, {0: 10})})
    advance_to(fleet, 100)
    recovery = Recovery("simulated", fleet.pool.config)
    recovery.add_snapshot(snapshot.save(fleet.pool), fleet.now, is_of_this_revision=False)
    recovery.pool.resync = ResyncRequest(
        id="r", pool="simulated", began_at=attempts_of(fleet, "j")[0].started_at
    )
    fleet.pool = restored(recovery.finish(fleet.now))
    fleet.jobs["j"].machine.handle_resend()
    fleet.jobs["j"].resume()
    fleet.send_to_pool(Resynced(resync="r"))
    assert booked(fleet, "j") == 10.9


def test_on_a_first_run_jobs_that_start_together_learn_nothing_and_elastic_ones_still_save():
    rows = [Row("t", 40 * GI, 10 * GI, 6300, start=0)] * 4
    first = first_run(rows)
    assert (first.learned.efficiency, first.learned.oom_rate) == (0.25, 0)
    assert first.elastic.efficiency == round(10 / (0.01 * 40 + 0.99 * (10 * 13 / 12 + 1 / 16)), 4)
    times = {
        name: replay_on_nodes(rows, 1, 100 * GI, policy).total_seconds for name, policy in POLICIES.items()
    }
    assert times == {"requested": 12600, "learned": 12600, "elastic": 6363}
