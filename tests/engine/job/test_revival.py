import random

from mulligan.engine.job.dependencies import Dependencies, plan_revival
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.state import State
from mulligan.engine.model import json_bytes
from mulligan.engine.spec.job import JobSpec

JOB = Envelope(spec=JobSpec(command="x"))


def test_a_job_comes_back_once_after_its_predecessors_and_only_if_all_that_it_needs_may_succeed():
    choose = random.Random(3)
    for _ in range(100):
        can_run, cancelled = {"mended": True, "broken": False}, {}
        for job in map(str, range(12)):
            before = choose.sample(list(can_run), 2)
            may_fail = choose.choice([(), (), (1,)])
            cancelled[job] = JOB.but(predecessors=tuple(before), may_fail=may_fail)
            can_run[job] = can_run[before[0]] and (can_run[before[1]] or bool(may_fail))
        plan = plan_revival(cancelled, {"mended"})
        stage_of = {job: number for number, stage in enumerate(plan.stages) for job in stage}
        assert sorted(job for stage in plan.stages for job in stage) == sorted(filter(can_run.get, cancelled))
        assert all(
            stage_of.get(each, -1) < stage_of[job] for job in stage_of for each in cancelled[job].predecessors
        )
        assert not any(can_run[each] for pair in plan.blocked.items() for each in pair)


def test_later_followers_are_told_once_each_and_take_a_bounded_room():
    dependencies = Dependencies(first_record("x", JOB, 0), JOB, (), 0)
    assert dependencies.add_followers(["a", "a"]) and not dependencies.add_followers(["a"])
    dependencies.add_followers(f"{'𝄞' * 50}{each}" for each in range(2000))
    told = dependencies.notify_once(State.FAILED).followers
    assert told.count("a") == 1 and 10_000 < json_bytes(told) <= 16_000


def test_the_follower_of_one_job_comes_back_after_its_array_unless_that_is_doomed():
    cancelled = {"follower": JOB.but(predecessors=("array.1",)), "array": JOB}
    assert plan_revival(cancelled, set()) == ([["array"], ["follower"]], {})
    assert plan_revival(cancelled, set(), doomed={"array"}) == ([["array"]], {"follower": "array.1"})
    assert plan_revival(cancelled, {"array.1"}, doomed={"array"}) == ([["array"], ["follower"]], {})
