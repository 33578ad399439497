from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.learning.learned_state import MOST_TEMPLATES, LearnedState
from mulligan.engine.learning.memory_size import MOST_MISSES, MOST_SAMPLES
from mulligan.engine.learning.quarantine import FleetHealth
from mulligan.engine.learning.report import AttemptReport
from mulligan.engine.learning.template import Template
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Idle
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.simulation.trace_replay import Row, attempt_sizes, replay
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.policy import Cooldown
from mulligan.engine.spec.settings import Quarantine
from support.specs import GI, MI
from support.world import restored

COOLDOWN = Cooldown()


def report(result="Succeeded", at=1, **fields):
    defaults = {"queue": "q", "template": "t", "attempt": 1, "seconds": 10, "request": 4 * GI, "blames": {}}
    return AttemptReport(result=result, finished_at=at, **defaults | fields)


def after(*reports):
    template = Template("q", "t")
    for each in reports:
        template.record(each, COOLDOWN)
    return template


def learned(*peaks, request=4 * GI):
    return after(*(report(peak=peak) for peak in peaks)).size(request, Sizing(template="t"))


def test_an_attempt_reported_twice_counts_once_even_across_a_snapshot():
    pool, message = (
        PoolMachine("p", Config()),
        Idle(job="j", sequence=1, attempt=1, report=report("Failed", peak=GI)),
    )
    pool.handle(message, 1)
    pool = restored(pool)
    pool.handle(message.but(sequence=2), 2)
    template = pool.learned.template("q", "t")
    assert (template.attempts, template.failure_times) == (1, {-1: [1]})


def test_finishes_in_any_order_leave_the_same_statistics():
    reports = [
        report("Failed", 1),
        report("Failed", 2),
        report("Succeeded", 3, seconds=40),
        report("Failed", 4),
        report("Failed", 5),
        report("Stopped", 6),
    ]
    for request in permutations(reports):
        template = after(*request)
        assert (template.last_finish, template.last_result, template.failure_times) == (
            6,
            "Stopped",
            {-1: [4, 5]},
        )
        assert (template.attempts, template.total_seconds, template.cooling_until(7)) == (6, 80, None)


def test_only_failures_of_one_index_within_the_window_start_a_cooldown():
    assert after(*(report("Failed", at, index=at) for at in (1, 2, 3))).cooling_until(4) is None
    assert after(*(report("Failed", at) for at in (1, 300, 602))).cooling_until(603) is None
    assert after(*(report("Failed", at, index=7) for at in (1, 300, 601))).cooling_until(602) == 901


def test_one_late_failure_does_not_bring_an_expired_cooldown_back():
    assert after(*(report("Failed", at) for at in (1, 2, 3, 5000))).cooling_until(5001) is None


def test_statistics_are_bounded_and_names_used_once_go_first():
    learned = LearnedState()
    for at in range(MOST_SAMPLES + 50):
        learned.record(report(at=at, peak=GI), None)
    for number in range(7000):
        learned.record(report("Failed", 1000, template=f"once-{number}"), None)
    assert len(learned.template("q", "t").samples) == MOST_SAMPLES
    for number in range(14_000):
        learned.record(report("Failed", 2000, template=f"array-{number % 7}", index=number), None)
    assert len(learned.templates) == MOST_TEMPLATES
    assert sum(len(each.failure_times) for each in learned.templates.values()) <= 5000


def test_the_margin_shrinks_as_samples_agree():
    sizes = [learned(*[GI] * count) for count in (0, 1, 3, 50)]
    assert 4 * GI == sizes[0] > sizes[1] > sizes[2] > sizes[3] > GI
    assert sizes[3] < 1.1 * GI


def test_one_rare_giant_does_not_size_every_job_but_frequent_ones_do():
    assert learned(3 * GI, *[200 * MI] * 60) < 300 * MI
    assert learned(*[3 * GI, 200 * MI] * 30) > 3 * GI


def test_a_size_passes_the_request_only_when_a_peak_did():
    assert (learned(4 * GI - 1), learned(5 * GI) > 5 * GI) == (4 * GI, True)


def test_a_job_that_asks_for_more_than_any_before_gets_it():
    assert learned(*[GI] * 9, request=64 * GI) == 64 * GI


def test_before_any_success_jobs_start_above_what_a_first_attempt_outgrew():
    assert after(report("Failed", outgrew=4 * GI)).size(4 * GI, Sizing(template="t")) == 8 * GI


@given(st.lists(st.integers(1, 64 * GI), max_size=30), st.integers(MI, 64 * GI), st.integers(1, 64 * GI))
def test_wrong_guesses_are_few_always_grow_and_stop_at_the_request(peaks, request, peak):
    sizes = attempt_sizes(
        after(*(report(peak=each, request=request) for each in peaks)), Row("t", request, peak, 1)
    )
    assert sizes == sorted(set(sizes)) and sizes[-1] >= peak
    assert sum(size < request for size in sizes) <= MOST_MISSES
    assert sizes[0] >= request or sizes[-1] < request or request in sizes


def test_a_replay_charges_an_oom_its_whole_run_time():
    whole, templates = replay([Row("a", GI, 3 * GI, 10), Row("b", 4 * GI, GI, 10)])
    assert (whole.jobs, whole.efficiency, whole.oom_rate) == (2, round(4 / (1 + 2 + 4 + 4), 4), 1)
    assert templates["b"].requested_efficiency == 0.25


def test_a_success_of_its_own_in_between_spares_a_node():
    def quarantined(*events):
        health = FleetHealth()
        for number, (at, nodes, blames) in enumerate(events):
            health.record(f"j{number}", report(at=at, nodes=nodes, blames=blames), Quarantine(), 100)
        return health.quarantined

    blames = [(50, ("good",), {"bad": at}) for at in (1, 2, 4)]
    assert quarantined(*blames) == {"bad": 700}
    assert (
        quarantined((3, ("bad",), {}), *blames)
        == quarantined(*blames[:2], (3, ("bad",), {}), blames[2])
        == {}
    )


def test_a_success_clears_the_failure_times_of_its_own_indices_alone():
    failures = [report("Failed", 1, index=index) for index in (None, 1, 2, 3, 4)]
    template = after(*failures, report(at=2, index=1), report(at=2, indices=(2, 3), runs=2))
    assert template.failure_times == {-1: [1], 4: [1]}


def test_an_index_that_keeps_failing_among_healthy_ones_is_slowed_alone_until_it_succeeds():
    template = after(
        *(each for at in (1, 3, 5) for each in (report("Failed", at, index=7), report(at=at + 1, index=at)))
    )
    assert [template.cooldown_delay(7, index) for index in (7, 8, None)] == [120, 0, 0]
    assert template.cooling_until(7) == 305
    template.record(report(at=130, index=7), COOLDOWN)
    assert (template.cooldown_delay(131, 7), template.cooling_until(131)) == (0, None)


def test_a_success_of_another_index_ends_the_cooldown_for_all_but_the_one_that_keeps_failing():
    template = after(*(report("Failed", at, index=7) for at in (1, 2, 3)))
    assert [template.cooldown_delay(4, index) for index in (7, 8, None)] == [120, 120, 120]
    template.record(report(at=4, index=8), COOLDOWN)
    assert [template.cooldown_delay(5, index) for index in (7, 8, None)] == [120, 0, 0]
    template.clear(5)
    assert (template.cooldown_delay(5, 7), template.failure_times) == (0, {})
