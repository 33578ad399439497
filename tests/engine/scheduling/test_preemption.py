from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.scheduling.victim_search import Victim, cheapest_victims, work_lost_by
from support.fleets import SchedulerRig
from support.specs import node, shape

QUEUES = "{kind: Queue, name: a}", "{kind: Queue, name: b}"


def soft(**fields):
    return shape(preemptible=True, **fields)


def running(rig, **shapes):
    """They start a second apart, so the last is the youngest."""
    for job, asked in shapes.items():
        rig.submit(job, asked, priority=10)
        rig.run(1)
    assert shapes.keys() <= rig.scheduler.bookings.keys()
    return rig


def victims_after(rig, seconds=40):
    rig.run(seconds)
    return sorted(rig.scheduler.preemptor.stopping)


def give_way(rig):
    for job in list(rig.scheduler.preemptor.stopping):
        rig.scheduler.remove(job)
    return rig.place()


def test_an_urgent_job_waits_its_time_and_then_takes_the_youngest_ones_room_which_is_held():
    rig = running(SchedulerRig([node("n", cpu=3)]), old=soft(), young=soft(), firm=shape())
    rig.submit("urgent", shape())
    assert victims_after(rig, 30) == [] and victims_after(rig, 1) == ["young"]
    assert rig.why("urgent") == {"preempting": "Room is being held for it on n, once young has given way."}
    rig.submit("later", shape(), priority=-5)
    assert "is held for urgent" in rig.why("later")["no-room"]
    assert give_way(rig) == ["urgent"]
    assert rig.scheduler.bookings["urgent"].preempted == ("young",)


def test_one_large_victim_is_fewer_than_two_small_ones_even_among_many_nodes():
    rig = SchedulerRig([node(f"n{number:03}", cpu=2) for number in range(100)])
    running(rig, large=soft(cpu=2))
    for number in range(198):
        rig.submit(f"small{number}", soft(), priority=10)
    rig.place()
    rig.submit("urgent", shape(cpu=2))
    assert victims_after(rig, 31) == ["large"]


@pytest.mark.parametrize(
    ("asked", "priority"),
    [(shape(cpu=2), 0), (shape(), 10), (shape(selector={"zone": "east"}), 0), (shape(avoid=("n",)), 0)],
)
def test_nobody_is_stopped_in_vain_or_for_an_equal(asked, priority):
    rig = SchedulerRig([node("n", cpu=2), node("other", cpu=2, labels={"zone": "east"})])
    running(rig, east=shape(cpu=2, selector={"zone": "east"}), soft=soft(), firm=shape())
    rig.submit("urgent", asked, priority=priority)
    assert victims_after(rig) == []


def test_cpu_jobs_make_way_for_a_job_whose_gpus_are_idle():
    rig = running(SchedulerRig([node("n", cpu=4, gpu=2)]), a=soft(), b=soft(), c=soft(), d=soft())
    rig.submit("urgent", shape(cpu=2, gpu=2))
    assert victims_after(rig) == ["c", "d"] and give_way(rig) == ["urgent"]


def test_what_one_victim_frees_serves_several_jobs_at_once():
    rig = running(SchedulerRig([node("n", cpu=6)]), old=soft(cpu=3), young=soft(cpu=3))
    for job in "xyz":
        rig.submit(job, shape())
    assert victims_after(rig) == ["young"] and give_way(rig) == ["x", "y", "z"]


def test_a_gang_goes_whole_and_comes_whole():
    rig = SchedulerRig([node(name, cpu=1) for name in "abc"])
    running(rig, gang=soft(replicas=2), single=soft())
    rig.submit("pair", shape(replicas=3))
    assert victims_after(rig) == ["gang", "single"]
    rig.scheduler.remove("gang")
    rig.submit("small", shape(), priority=20)
    assert rig.place() == [] and give_way(rig) == ["pair"]


def test_room_under_a_queues_limit_is_made_too():
    rig = SchedulerRig([node("n", cpu=8)], "{kind: Queue, name: default, maxResources: {cpu: 2}}")
    running(rig, old=soft(), young=soft())
    rig.submit("urgent", shape())
    assert victims_after(rig) == ["young"] and give_way(rig) == ["urgent"]


def test_room_that_is_only_held_for_a_lesser_job_is_taken_without_a_victim():
    rig = running(SchedulerRig([node("n", cpu=2)]), soft=soft())
    rig.submit("wide", shape(cpu=2), priority=10)
    rig.run(61)
    rig.submit("passer", shape(), priority=10)
    assert rig.place() == [] and "reserved" in rig.why("wide")
    rig.submit("urgent", shape())
    assert victims_after(rig) == [] and "urgent" in rig.started


def test_a_claim_on_a_node_that_leaves_is_made_again_elsewhere():
    rig = running(SchedulerRig([node("a", cpu=1), node("b", cpu=1)]), old=soft(), young=soft())
    rig.submit("urgent", shape())
    assert victims_after(rig) == ["young"]
    rig.scheduler.set_node("b", node("b", cpu=1), away_since=rig.now)
    assert victims_after(rig, 3) == ["old", "young"]


def settled_shares(cpus, documents, wants, preemptible=True):
    """Queue `a` fills the node first. Victims ask again at once."""
    rig, stopped = SchedulerRig([node("n", cpu=cpus)], *documents), 0
    for queue, jobs in wants.items():
        for number in range(jobs):
            rig.submit(f"{queue} {number}", shape(preemptible=queue == "a" or preemptible), queue=queue)
        rig.place()
    for _ in range(10):
        for job in victims_after(rig):
            rig.submit(job, soft(), queue=job.split()[0])
            stopped += 1
    return [rig.scheduler.queues.leaf(queue).running for queue in wants], stopped


@pytest.mark.parametrize(
    ("cpus", "documents", "wants", "expected"),
    [
        (8, QUEUES, {"a": 20, "b": 20}, ([4, 4], 4)),
        (3, QUEUES, {"a": 20, "b": 20}, ([2, 1], 1)),
        (1, QUEUES, {"a": 1, "b": 1}, ([1, 0], 0)),
        (8, ("{kind: Queue, name: a, priorityFactor: 3}", QUEUES[1]), {"a": 20, "b": 20}, ([2, 6], 6)),
        (9, QUEUES, {"a": 20, "b": 20, "default": 1}, ([4, 4, 1], 5)),
    ],
)
def test_queues_reach_their_fair_shares_and_take_no_turns(cpus, documents, wants, expected):
    assert settled_shares(cpus, documents, wants) == expected


def test_a_job_that_cannot_be_taken_back_may_take_the_only_place():
    assert settled_shares(1, QUEUES, {"a": 1, "b": 1}, preemptible=False) == ([0, 1], 1)


def test_a_queue_makes_all_beneath_it_preemptible_but_for_a_job_that_is_exempt():
    rig = SchedulerRig([node("n", cpu=2)], "{kind: Queue, name: a, preemptible: true}")
    rig.submit("plain", shape(), queue="a.x")
    rig.run(1)
    rig.submit("exempt", shape(preemptible=False), queue="a.x")
    rig.run(1)
    rig.submit("other", shape())
    assert victims_after(rig) == ["plain"]


AMOUNTS = st.fixed_dictionaries({"cpu": st.integers(1, 6), "memory": st.integers(1, 6)})


@given(AMOUNTS, st.lists(st.tuples(st.integers(0, 9), AMOUNTS), max_size=8))
def test_the_choice_of_victims_equals_trying_every_set(needed, jobs):
    lacking = {name: amount * 2 for name, amount in needed.items()}
    victims = [Victim(work, str(number), frees) for number, (work, frees) in enumerate(jobs)]
    covers = [
        (size, work_lost_by(chosen))
        for size in range(len(victims) + 1)
        for chosen in combinations(victims, size)
        if all(sum(each.frees[name] for each in chosen) >= amount for name, amount in lacking.items())
    ]
    found = cheapest_victims(lacking, victims)
    assert (found and (len(found), work_lost_by(found))) == min(covers, default=None)


def test_a_victim_is_spared_when_one_chosen_for_a_later_replica_frees_enough():
    rig = running(SchedulerRig([node("n", cpu=4)]), big=soft(cpu=3), small=soft())
    rig.submit("gang", shape(replicas=2))
    assert victims_after(rig, 31) == ["big"] and give_way(rig) == ["gang"]


def test_a_victim_is_spared_when_one_chosen_for_the_queues_limit_frees_enough():
    rig = SchedulerRig([node("n", cpu=4)], "{kind: Queue, name: default, maxResources: {cpu: 3}}")
    running(rig, big=soft(cpu=2), small=soft(cpu=0.5))
    rig.submit("urgent", shape(cpu=2))
    assert victims_after(rig, 31) == ["big"] and give_way(rig) == ["urgent"]


def test_a_gang_with_one_replica_for_each_node_takes_room_on_two_though_one_would_do():
    rig = running(SchedulerRig([node("m", cpu=3), node("n", cpu=1)]), on_n=soft())
    rig.submit("gang", shape(replicas=2, one_per_node=True))
    assert victims_after(rig) == ["on_n"] and give_way(rig) == ["gang"]
    assert sorted(each.node for each in rig.scheduler.bookings["gang"].placements) == ["m", "n"]
