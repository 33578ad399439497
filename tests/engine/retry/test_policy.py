import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.retry.evaluation import RoundConfig, evaluate
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import RetryCounts
from mulligan.engine.spec.policy import Backoff
from support.failures import failed_attempt
from support.specs import MI, config_of

ENDINGS = {"oom": (Ending.OOM, 137), "timeout": (Ending.TIMEOUT, 143), "lost": (Ending.LOST, None)}


def plans(policy, failures, /, *more, **fields):
    """The plans for a job that fails in these ways, one after another."""
    config = config_of(f"{{kind: RetryPolicy, name: p, {policy}}}", *more)
    made, carried = [], {}
    for attempt, failure in enumerate(failures, 1):
        ending, exit_code = ENDINGS.get(failure, (Ending.EXITED, failure))
        failed = failed_attempt(
            ending=ending, exit_code=exit_code, attempt=attempt, **{"policy": "p"} | fields | carried
        )
        made.append(evaluate(failed, RoundConfig.covering([failed], config)).plan)
        carried = {"params": made[-1].params, "counts": made[-1].counts}
    return made


def test_the_gates_decide_in_their_order():
    def decision(*, fail_fast=False, cap=9, action="Retry", limit=9, own=9, most="1Gi"):
        rule = f"{{action: {action}, onCategory: oom, retryLimit: {own}, mutate: {{resources: {{memory: {{factor: 2, max: {most}}}}}}}}}"
        counts = RetryCounts(retries=1, by_rule={"p#0": 1})
        pool = f"{{kind: Settings, globalMaxRetries: {cap}}}"
        return plans(
            f"retryLimit: {limit}, rules: [{rule}]", ["oom"], pool, fail_fast=fail_fast, counts=counts
        )[0].decision

    closed = {"fail_fast": True, "cap": 1, "action": "Fail", "limit": 1, "own": 1, "most": "64Mi"}
    decisions = []
    for gate in list(closed):
        decisions.append(decision(**closed))
        del closed[gate]
    assert [*decisions, decision()] == [
        "fail_fast", "fail_global_limit", "fail_rule", "fail_policy_limit", "fail_rule_limit", "fail_mutation_limit", "retry",
    ]  # fmt: skip


def test_a_rule_matches_only_when_all_its_tests_do():
    policy = "retryLimit: 9, rules: [{action: Retry, onCategory: uncategorized, onExitCodes: {values: [75]}}]"
    assert [plan.decision for plan in plans(policy, [75, 1, "oom"])] == [
        "retry",
        "fail_default",
        "fail_default",
    ]


def test_each_rule_spends_its_own_budget():
    policy = (
        "retryLimit: 9, defaultAction: Retry, rules: [{action: Retry, "
        "onExitCodes: {values: [75]}, retryLimit: 1}]"
    )
    assert [plan.decision for plan in plans(policy, [1, 1, 75, 1, 75])] == ["retry"] * 4 + ["fail_rule_limit"]


def test_of_a_queues_policies_the_one_with_the_matching_rule_sets_the_limit():
    second = (
        "{kind: RetryPolicy, name: q, retryLimit: 2, defaultAction: "
        "Retry, rules: [{action: Retry, onCategory: oom}]}"
    )
    queue = "{kind: Queue, name: default, retryPolicies: [p, q]}"
    made = plans("retryLimit: 0", ["oom", 1, "oom", "oom"], second, queue, policy=None)
    assert [(plan.policy, plan.decision) for plan in made] == [
        ("q", "retry"),
        ("p", "fail_default"),
        ("q", "retry"),
        ("q", "fail_policy_limit"),
    ]


def test_mutations_compound_and_outlast_other_failures():
    policy = """retryLimit: 9, rules: [
        {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 1.1}}}},
        {action: Retry, onCategory: timeout, mutate: {timeLimit: {factor: 2, max: 30s}}},
        {action: Retry, onExitCodes: {values: [9]}, mutate: {resources: {memory: {static: 5}}}}]"""
    made = plans(policy, ["oom", "timeout", 9, "oom", "timeout", "timeout"], memory=1000, time_limit=10)
    assert [(plan.params.shape.memory, plan.params.time_limit) for plan in made[:5]] == [
        (1100, 10),
        (1100, 20),
        (1105, 20),
        (1216, 20),
        (1216, 30),
    ]
    assert made[5].decision == "fail_mutation_limit"


def test_the_retry_after_a_lost_node_is_not_mutated():
    policy = (
        "retryLimit: 1, rules: [{action: Retry, onCategory: internal, "
        "mutate: {resources: {memory: {factor: 2}}}}]"
    )
    [plan] = plans(policy, ["lost"])
    assert (plan.decision, plan.params.shape.memory, plan.counts.retries) == ("retry", 64 * MI, 1)


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        ("", [0, 0, 0, 0]),
        ("backoff: {jitter: 0, maxDelay: 1m}", [10, 20, 40, 60]),
        ("backoff: {jitter: 0, growth: linear}", [10, 20, 30, 40]),
        ("backoff: {jitter: 0, growth: none}", [10, 10, 10, 10]),
        ("backoff: {jitter: 0}, immediateRetries: 2", [0, 0, 10, 20]),
    ],
)
def test_the_delay_grows_as_told(backoff, delays):
    assert [plan.delay for plan in plans(f"retryLimit: 4, defaultAction: Retry, {backoff}", [1] * 5)] == [
        *delays,
        None,
    ]


def test_backoff_fields_merge_job_over_rule_over_policy():
    policy = """retryLimit: 9, backoff: {initialDelay: 1s, factor: 5, jitter: 0},
        rules: [{action: Retry, onCategory: oom, backoff: {initialDelay: 2s, factor: 3}}]"""
    assert [plan.delay for plan in plans(policy, ["oom"] * 3, backoff=Backoff(initial_delay=4))] == [
        4,
        12,
        36,
    ]


@settings(max_examples=12)
@given(
    st.floats(1, 1e308),
    st.sampled_from(["exponential", "linear", "none"]),
    st.integers(0, 3600),
    st.floats(0, 1),
)
def test_delays_for_ten_thousand_attempts_stay_within_the_cap(factor, growth, initial, jitter):
    curve = BackoffCurve(initial_delay=initial, growth=growth, factor=factor, max_delay=600, jitter=jitter)
    delays = [curve.delay(number, str(number)) for number in range(1, 10_001)]
    assert min(initial, 600) * (1 - jitter) - 0.001 <= min(delays)
    assert max(delays) <= 600


def test_jitter_spreads_jobs_and_repeats_for_one():
    delays = [BackoffCurve().delay(1, f"job-{number}") for number in range(200)]
    assert 9 <= min(delays) < 9.1 < 9.9 < max(delays) <= 10
    assert BackoffCurve().delay(1, "job-0") == delays[0]
