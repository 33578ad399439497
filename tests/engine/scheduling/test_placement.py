from collections import Counter

import pytest

from mulligan.engine.scheduling.diagnosis import reasons_for
from mulligan.engine.spec.config import Change
from mulligan.engine.spec.node import Taint, Toleration
from support.fleets import SchedulerRig
from support.specs import GI, config_of, node, shape

BACKOFF = "{kind: Queue, name: default, properties: {application.unschedasks.backoff: 2, application.unschedasks.backoff.delay: 30s}}"
LIMITED = BACKOFF.replace("properties", "maxResources: {cpu: 1}, properties")


def stream(simulation, per_second=2, each=None, **fields):
    """An endless supply of one-cpu jobs that take 10 s."""

    def submit():
        for number in range(per_second):
            simulation.submit(f"small-{simulation.now}-{number}", each or shape(), 10, **fields)

    return submit


def staggered(simulation, count=8, **fields):
    """Fills cpus with jobs that end at different times, so the node never empties by itself."""
    for number in range(count):
        simulation.submit(f"early-{number}", shape(), number + 1, **fields)
    simulation.place()


def test_the_most_urgent_set_goes_first_then_priority_then_age():
    simulation = SchedulerRig([node("a", cpu=1)])
    for job, job_set, priority in [
        ("old", "x", 2),
        ("young", "y", 2),
        ("urgent", "y", -1),
        ("idle", "y", 9),
        ("soon", "x", 1),
    ]:
        simulation.submit(job, shape(), 1, job_set=job_set, priority=priority)
    simulation.run(5)
    assert list(simulation.started) == ["urgent", "soon", "old", "young", "idle"]


def test_a_set_whose_most_urgent_job_is_blocked_still_goes_first():
    simulation = SchedulerRig([node("a", cpu=2)])
    simulation.submit("running", shape())
    simulation.place()
    simulation.submit("other", shape(), job_set="x", priority=1)
    simulation.submit("blocked", shape(cpu=2), job_set="y", priority=0)
    simulation.submit("mate", shape(), job_set="y", priority=5)
    assert simulation.place() == ["mate"]


@pytest.mark.parametrize("seconds", [7, 200])
def test_queues_of_weights_three_and_one_get_three_quarters_and_one(seconds):
    queues = "{kind: Queue, name: heavy, priorityFactor: 1}", "{kind: Queue, name: light, priorityFactor: 3}"
    simulation = SchedulerRig([node(f"n{number}", memory="64Gi") for number in range(5)], *queues)
    for number in range(250):
        simulation.submit(f"light-{number}", shape(memory=GI), seconds + number % 5, "light")
        simulation.submit(f"heavy-{number}", shape(), seconds + number % 3, "heavy")
    used = Counter()
    simulation.run(
        seconds * 4, lambda: used.update(each.queue for each in simulation.scheduler.bookings.values())
    )
    assert used["heavy"] / used.total() == pytest.approx(0.75, abs=0.02)


def test_shares_follow_each_queues_dominant_resource():
    simulation = SchedulerRig([node("a", cpu=9, memory="18Gi")])
    for number in range(9):
        simulation.submit(f"m{number}", shape(cpu=1, memory=4 * GI), queue="memory")
        simulation.submit(f"c{number}", shape(cpu=3, memory=GI), queue="cpu")
    assert Counter(job[0] for job in simulation.place()) == {"m": 3, "c": 2}


def test_siblings_share_what_their_parent_gets():
    simulation = SchedulerRig([node("a", cpu=12)])
    for number in range(12):
        for queue in ("lab.x", "lab.y", "lab", "solo"):
            simulation.submit(f"{queue}/{number}", shape(), queue=queue)
    assert Counter(job.split("/")[0] for job in simulation.place()) == {
        "solo": 6,
        "lab.x": 2,
        "lab.y": 2,
        "lab": 2,
    }


def test_equal_queues_take_turns_on_a_single_slot():
    simulation = SchedulerRig([node("n", cpu=1)])
    for job in ("a0", "a1", "b0", "b1"):
        simulation.submit(job, shape(), 1, queue=job[0])
    simulation.run(4)
    assert list(simulation.started) == ["a0", "b0", "a1", "b1"]


def test_a_limit_binds_at_every_level():
    simulation = SchedulerRig(
        [node("a")],
        "{kind: Queue, name: lab, maxResources: {cpu: 3}}",
        "{kind: Queue, name: lab.x, maxResources: {cpu: 1}}",
    )
    for job in ("x0", "x1", "y0", "y1", "y2"):
        simulation.submit(job, shape(), queue=f"lab.{job[0]}")
    assert sorted(simulation.place()) == ["x0", "y0", "y1"]
    assert (
        simulation.why("y2")["queue-limit"] == "Queue lab uses 3 of its limit of 3 cpu, and the job needs 1."
    )


def test_a_job_takes_the_tightest_node_and_leaves_gpu_nodes_for_last():
    simulation = SchedulerRig(
        [node("roomy"), node("tight", cpu=2), node("gpu", cpu=1, gpu=1), node("tiny", cpu=1, memory="1Mi")]
    )
    for number in range(11):
        simulation.submit(f"j{number}", shape())
    simulation.place()
    assert [group.split()[-1] for group in simulation.trace] == ["tight"] * 2 + ["roomy"] * 8 + ["gpu"]


def test_gpus_are_handed_out_by_index_and_come_back():
    simulation = SchedulerRig([node("g", gpu=3, taints=[Taint(key="gpu")])])
    for job, gpus, seconds in [("a", 1, 1), ("b", 1, 9), ("c", 2, 9)]:
        simulation.submit(job, shape(gpu=gpus, tolerations=(Toleration(operator="Exists"),)), seconds)
    simulation.run(2)
    assert simulation.trace == ["   0 a on g/gpu0", "   0 b on g/gpu1", "   1 c on g/gpu0/gpu2"]


def test_any_countable_resource_binds_and_tenths_of_a_cpu_add_up_exactly():
    simulation = SchedulerRig([node("a", cpu="0.3", licence=2), node("b", cpu="0.3")])
    for number in range(7):
        wanted = {"cpu": 100, "memory": 1} | ({"licence": 1} if number < 3 else {})
        simulation.submit(f"j{number}", shape().but(resources=wanted))
    assert simulation.place() == ["j0", "j1", "j3", "j4", "j5", "j6"]


def test_a_gang_is_placed_whole_or_not_at_all():
    simulation = SchedulerRig([node("a", cpu=2), node("b", cpu=2)])
    simulation.submit("first", shape(cpu=2), 5)
    simulation.submit("gang", shape(replicas=3))
    simulation.run(6)
    assert simulation.trace == ["   0 first on a", "   5 gang on a a b"]


def test_a_preferred_node_is_waited_for_unless_it_could_never_fit():
    simulation = SchedulerRig([node("tried"), node("other", cpu=2)])
    simulation.submit("hog", shape(cpu=2))
    simulation.submit("waits", shape(rather_avoid=("tried",)))
    simulation.submit("returns", shape(cpu=3, rather_avoid=("tried",)))
    assert simulation.place() == ["hog", "returns"]


@pytest.mark.parametrize("queue", ["default", "other"])
@pytest.mark.parametrize("older_jobs", [0, 300])
def test_a_big_job_in_an_endless_stream_starts_soon_after_reserve_after(queue, older_jobs):
    simulation = SchedulerRig([node("a")])
    staggered(simulation)
    stream(simulation, older_jobs)()
    simulation.now += 1
    simulation.submit("big", shape(cpu=8), queue=queue)
    simulation.run(75, stream(simulation))
    assert 60 < simulation.started["big"] <= 1 + 60 + 10 + 1


def test_a_big_job_cannot_starve_at_its_queues_limit():
    simulation = SchedulerRig([node("a", cpu=64)], "{kind: Queue, name: default, maxResources: {cpu: 8}}")
    staggered(simulation)
    simulation.submit("big", shape(cpu=8))
    simulation.run(75, stream(simulation))
    assert 60 <= simulation.started["big"] <= 71


def test_a_gang_cannot_starve():
    simulation = SchedulerRig([node("a", cpu=4), node("b", cpu=4)])
    staggered(simulation)
    simulation.submit("gang", shape(cpu=4, replicas=2))
    simulation.run(75, stream(simulation))
    assert 60 <= simulation.started["gang"] <= 71


def test_the_node_that_is_held_is_not_the_one_with_a_long_job():
    simulation = SchedulerRig([node("a"), node("b")])
    simulation.submit("week-long", shape())
    staggered(simulation, 15)
    simulation.submit("big", shape(cpu=8))
    simulation.run(75, stream(simulation))
    assert simulation.started["big"] <= 71


def test_a_reservation_never_overturns_priority():
    simulation = SchedulerRig([node("a")])
    staggered(simulation)
    simulation.submit("big", shape(cpu=8), priority=9)
    simulation.run(90, stream(simulation))
    assert "big" not in simulation.started


def test_a_blocked_gpu_job_holds_up_no_cpu_job():
    simulation = SchedulerRig([node("a", cpu=9, gpu=1)])
    simulation.submit("training", shape(gpu=1))
    staggered(simulation)
    simulation.submit("blocked", shape(cpu=4, gpu=1))
    running = []

    def each_second():
        stream(simulation)()
        running.append(len(simulation.scheduler.bookings))

    simulation.run(100, each_second)
    assert "reserved" in simulation.why("blocked")
    assert set(running) == {9}


def test_a_set_that_fails_to_place_is_skipped_until_its_deadline():
    simulation = SchedulerRig([node("a", cpu=4)], BACKOFF)
    for number in range(3):
        simulation.submit(f"wide{number}", shape(cpu=3), 3)
    simulation.run(5)
    simulation.submit("same-set", shape(), 1)
    simulation.submit("other-set", shape(), 1, job_set="t")
    assert "00:00:30" in simulation.why("wide1")["backoff"]
    simulation.run(30)
    assert simulation.started == {"wide0": 0, "other-set": 5, "wide1": 30, "same-set": 30, "wide2": 33}


def test_jobs_whose_shape_is_known_not_to_fit_count_as_failing_to_place():
    simulation = SchedulerRig([node("a", cpu=1)], BACKOFF)
    for job, job_set in [("running", "s"), ("parked", "s"), ("late0", "t"), ("late1", "t")]:
        simulation.submit(job, shape(), job_set=job_set)
        simulation.run(1)
    assert {
        name: each.backoff_deadline for (_, name), each in simulation.scheduler.backlog.job_sets.items()
    } == {"s": None, "t": 33}


def test_jobs_that_their_queues_limit_holds_do_not_count_towards_a_backoff():
    simulation = SchedulerRig([node("a", cpu=8)], LIMITED)
    for number in range(4):
        simulation.submit(f"held{number}", shape(), 2)
    simulation.run(7)
    assert simulation.started == {"held0": 0, "held1": 2, "held2": 4, "held3": 6}


def test_a_set_backs_off_once_its_jobs_lack_a_node_and_no_longer_their_queues_allowance():
    simulation = SchedulerRig([node("a", cpu=1), node("b", cpu=1)], LIMITED)
    simulation.submit("own", shape(), job_set="t")
    simulation.run(1)
    for job in ("first", "second"):
        simulation.submit(job, shape())
    simulation.run(1)
    assert "backoff" not in simulation.why("first")
    simulation.scheduler.configure(config_of(LIMITED.replace("cpu: 1", "cpu: 9")))
    for name in "ab":
        simulation.scheduler.set_node(name, node(name, cpu=1), away_since=2)
    simulation.run(1)
    assert "00:00:32" in simulation.why("first")["backoff"]


def test_a_reservation_is_earned_and_kept_through_a_backoff():
    simulation = SchedulerRig([node("a")], BACKOFF.replace("30s", "100s"))
    staggered(simulation, queue="other")
    for job in ("big0", "big1"):
        simulation.submit(job, shape(cpu=8))
    simulation.run(99, stream(simulation, queue="other"))
    assert (simulation.scheduler.bookings, set(simulation.why("big0"))) == ({}, {"backoff", "reserved"})
    simulation.run(2, stream(simulation, queue="other"))
    assert simulation.started["big0"] == 100


def test_why_counts_nodes_by_what_they_lack_and_names_who_is_ahead():
    nodes = [node("full"), node("off"), node("west", labels={"zone": "west"})]
    simulation = SchedulerRig([each.but(labels={"zone": "east"} | each.labels) for each in nodes])
    simulation.scheduler.configure(simulation.scheduler.config.changed(Change(cordons={"off": True})))
    for job in ("running", "first", "second", "asked"):
        simulation.submit(job, shape(cpu=8, selector={"zone": "east"}))
    simulation.place()
    simulation.submit("rival", shape(cpu=8, selector={"zone": "east"}), queue="rival")
    simulation.place()
    assert simulation.why("asked") == {
        "no-room": "The nodes have no room for it: 1 of 3 lacks 8 cpu free; 1 of 3 is cordoned; 1 of 3 lacks the label zone=east.",
        "behind": "It is behind 2 jobs in queue default. The first is first.",
        "fair-share": "Queue rival goes first: it uses 0% of the fleet and default uses 50%, which is more for its weight.",
    }


def test_many_blocked_gpu_jobs_leave_a_reservation_for_a_big_cpu_job():
    simulation = SchedulerRig([node("a", cpu=9, gpu=1)])
    simulation.submit("training", shape(gpu=1))
    staggered(simulation)
    for number in range(150):
        simulation.submit(f"blocked{number}", shape(gpu=1, memory=GI + number))
    simulation.submit("big", shape(cpu=8))
    simulation.run(72, stream(simulation))
    assert "big" in simulation.started


def test_a_blocked_urgent_job_does_not_let_its_set_starve_a_big_one():
    simulation = SchedulerRig([node("a"), node("g", cpu=0, gpu=1)])
    staggered(simulation)
    simulation.submit("urgent", shape(cpu=0, gpu=2), priority=-1)
    simulation.submit("big", shape(cpu=8), job_set="other")
    simulation.run(72, stream(simulation, priority=5))
    assert "big" in simulation.started


@pytest.mark.parametrize("arrival", range(52, 61))
def test_a_reservation_leaves_a_node_where_a_long_job_is_in_the_way(arrival):
    simulation = SchedulerRig([node("a"), node("b")])
    staggered(simulation, 16)
    simulation.submit("big", shape(cpu=8))
    simulation.run(arrival, stream(simulation))
    simulation.submit("week-long", shape(), priority=-1)
    simulation.run(135 - arrival, stream(simulation))
    assert "big" in simulation.started


def test_a_reservation_does_not_wander_for_ever_among_long_jobs():
    simulation = SchedulerRig(
        [node(f"n{number}", cpu=2) for number in range(6)], "{kind: Settings, reserveAfter: 5s}"
    )
    for number in range(120):
        simulation.submit(f"small{number}", shape(), 200 + number * 37 % 100)
    simulation.place()
    simulation.submit("big", shape(cpu=2))
    simulation.run(1300)
    assert "big" in simulation.started and "small119" not in simulation.started


def test_turning_backoff_off_releases_a_set():
    simulation = SchedulerRig([node("a", cpu=1)], BACKOFF)
    for number in range(3):
        simulation.submit(f"j{number}", shape(), 1)
    simulation.run(3)
    simulation.scheduler.configure(config_of())
    assert simulation.place() == ["j1"]


@pytest.mark.parametrize(("sets", "passes"), [(1, range(1, 6)), (2, range(10, 1000))])
def test_reranking_a_set_of_many_shapes_counts_towards_a_pass_and_a_lone_set_needs_none(sets, passes):
    simulation = SchedulerRig([node("a", cpu=1000, memory="1Ti")])
    for number in range(1000):
        simulation.submit(
            f"j{number}", shape(memory=GI + number), job_set=f"s{number % sets}", priority=number
        )
    batches = list(iter(lambda: simulation.scheduler.place(0, 500), []))
    assert [booking.job for batch in batches for booking in batch] == [f"j{number}" for number in range(1000)]
    assert len(batches) in passes


def test_why_does_not_blame_a_queue_that_is_at_its_limit():
    simulation = SchedulerRig([node("a", cpu=4)], "{kind: Queue, name: capped, maxResources: {cpu: 1}}")
    for number in range(4):
        simulation.submit(f"c{number}", shape(), queue="capped")
        simulation.submit(f"d{number}", shape())
    simulation.place()
    assert set(simulation.why("d3")) == {"no-room"}


@pytest.mark.parametrize(
    ("nodes", "wanted", "cause"),
    [
        (0, shape(), "no-nodes"),
        (1, shape(cpu=9), "queue-limit"),
        (1, shape(selector={"zone": "east"}), "no-suitable-node"),
        (1, shape(replicas=3), "too-many-replicas"),
        (1, shape(cpu=3), "too-large"),
    ],
)
def test_a_job_that_can_never_run_has_a_typed_cause(nodes, wanted, cause):
    simulation = SchedulerRig(
        [node("a", cpu=2)][:nodes], "{kind: Queue, name: default, maxResources: {cpu: 8}}"
    )
    simulation.submit("job", wanted)
    [reason] = reasons_for("job", simulation.scheduler)
    assert (reason.kind, reason.model_dump(mode="json")["cause"]) == ("never-fits", cause)


def test_each_node_without_room_is_counted_once_under_a_typed_cause():
    east = {"zone": "east"}
    nodes = [node("small", cpu=1, memory="1Gi", labels=east), node("west"), node("tried", labels=east)]
    simulation = SchedulerRig(nodes)
    simulation.scheduler.set_node("away", node("away", labels=east), away_since=0)
    simulation.submit("job", shape(cpu=2, memory=2 * GI, selector=east, avoid=("tried",)))
    [reason] = reasons_for("job", simulation.scheduler)
    said = reason.model_dump(mode="json")
    assert said["nodesByCause"] == {"insufficient": 1, "label": 1, "already-tried": 1, "away": 1}
    assert said["causes"]["lacks 2 cpu free"] == said["causes"]["is away"] == 1
