from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.retry.round import answer_in_time
from mulligan.engine.scheduling.fit import FitQuery, check_fit
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import Taint, Toleration
from support.failures import failed_attempt, run_round, view
from support.specs import GI, MI, config_of, node, shape


def growing(most="null", avoid="false", *more):
    mutate = f"{{resources: {{memory: {{factor: 2, max: {most}}}}}, affinity: {{avoidSameNode: {avoid}}}}}"
    return config_of(
        f"{{kind: RetryPolicy, name: default, retryLimit: 9, rules: [{{action: Retry, onCategory: oom, mutate: {mutate}}}]}}",
        *more,
    )


def outcomes(result):
    return [(plan.decision, plan.params.shape.memory // MI) for plan in result.plans]


def test_probes_grow_with_shapes_and_not_with_jobs():
    cases = [failed_attempt(f"j{n}", memory=(1 + n % 3) * 64 * MI, tried_nodes=("a",)) for n in range(300)]
    result, calls = run_round(cases, growing(avoid="true"), node("a"), node("b"))
    assert calls == [("memory", 3), ("nodes", 3)]
    assert (result.summary.probe_calls, result.summary.probed_shapes, result.summary.decisions) == (
        2,
        6,
        {"retry": 300},
    )


def test_a_gate_with_no_candidates_makes_no_call():
    assert run_round([failed_attempt(fail_fast=True)], growing(avoid="true"), node("a"))[1] == []


def test_a_job_that_fits_an_untried_node_only_at_its_old_size_fails_at_the_second_gate():
    result, _ = run_round(
        [failed_attempt(tried_nodes=("big",))],
        growing(avoid="true"),
        node("big"),
        node("small", memory="100Mi"),
    )
    assert outcomes(result) == [("fail_affinity_unschedulable", 64)]


def test_prefer_falls_back_to_a_tried_node():
    [alone] = run_round([failed_attempt(tried_nodes=("a",))], growing(avoid="prefer"), node("a"))[0].plans
    [paired] = run_round([failed_attempt(tried_nodes=("a",))], growing(avoid="prefer"), node("a"), node("b"))[
        0
    ].plans
    assert (alone.decision, alone.params.shape.rather_avoid, paired.params.shape.rather_avoid) == (
        "retry",
        (),
        ("a",),
    )


def test_a_verdict_never_crosses_queues():
    config = growing(
        "null",
        "false",
        "{kind: Queue, name: small, maxResources: {memory: 100Mi}}",
        "{kind: Queue, name: small.child}",
    )
    result, calls = run_round(
        [failed_attempt("x", queue="small.child"), failed_attempt("y")], config, node("a")
    )
    assert (outcomes(result), calls) == ([("fail_memory_unschedulable", 64), ("retry", 128)], [("memory", 2)])
    assert "queue small is limited to 100Mi memory" in result.plans[0].message


def test_max_fit_clamps_once_and_then_gives_up():
    result, _ = run_round(
        [failed_attempt("x"), failed_attempt("y", memory=96 * MI)], growing("fit"), node("a", memory="96Mi")
    )
    assert outcomes(result) == [("retry", 96), ("fail_memory_unschedulable", 96)]


def test_a_partial_probe_is_asked_again_up_to_three_calls_and_the_unprobed_keep_their_retry():
    cases = [failed_attempt(f"j{n}", memory=(n + 1) * GI) for n in range(4)]
    result, calls = run_round(cases, growing(), node("a", memory="1Gi"), answers=lambda fits: fits[:1])
    assert calls == [("memory", 4), ("memory", 3), ("memory", 2)]
    assert [decision for decision, _ in outcomes(result)] == ["fail_memory_unschedulable"] * 3 + ["retry"]
    assert outcomes(result)[3] == ("retry", 8192)


def test_a_call_stops_at_its_budget_for_a_queue_and_for_the_whole():
    queries = [FitQuery(queue=queue, shape=shape()) for queue in "aaaabbccddeeff"]
    ticks = count()
    fits = answer_in_time(queries, view(Config(), node("n")), lambda: next(ticks) * 0.5)
    assert (
        "".join(each.queue if fit else "-" for each, fit in zip(queries, fits, strict=True))
        == "aa--bbccddee--"
    )


@pytest.mark.parametrize("nodes", [[], [node("a", memory="64Mi")]])
def test_a_fleet_that_may_grow_lets_a_grown_job_wait(nodes):
    config = growing("null", "false", f"{{kind: Settings, waitForNodes: {bool(nodes)}}}")
    assert outcomes(run_round([failed_attempt()], config, *nodes)[0]) == [("retry", 128)]


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (shape(memory=9 * GI), "needs 1 cpu, 9Gi memory, but the most on a suitable node is 4Gi memory"),
        (shape(selector={"zone": "west"}), "2 of 2 lacks the label zone=west"),
        (
            shape(gpu=1),
            "the most on a suitable node is 0 gpu. Node g is large enough, but has the taint gpu.",
        ),
        (shape(gpu=1, tolerations=(Toleration(key="gpu", value="old"),)), "0 gpu"),
        (shape(cpu=3, replicas=3), "together hold only 2"),
        (shape(needs_containers=True), "--ignore-images"),
        (shape(gpu=1, selector={"zone": "east"}, tolerations=(Toleration(operator="Exists"),)), None),
    ],
)
def test_a_refusal_says_what_was_asked_and_what_there_is(wanted, said):
    nodes = node("a"), node("g", gpu=2, labels={"zone": "east"}, taints=[Taint(key="gpu", value="new")])
    fit = check_fit(FitQuery(queue="default", shape=wanted), view(Config(), *nodes))
    assert fit.fits if said is None else said in fit.message


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 500)), min_size=1, max_size=4),
    st.integers(1, 4),
    st.integers(1, 900),
)
def test_the_most_memory_fits_and_one_byte_more_does_not(sizes, replicas, limit):
    config = config_of(f"{{kind: Queue, name: default, maxResources: {{memory: {limit}}}}}")
    fleet = view(config, *(node(f"n{number}", cpu, memory) for number, (cpu, memory) in enumerate(sizes)))

    def fit(memory):
        return check_fit(FitQuery(queue="default", shape=shape(memory=memory, replicas=replicas)), fleet)

    most = fit(1000).most_memory or 0
    assert not fit(most + 1).fits
    assert most == 0 or fit(most).fits
