import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.retry.lint import doubts_about
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.spec.config import Config
from support.specs import MI, config_of, load

CATEGORIES = "categories: [{name: flaky, rules: [{onTerminationMessage: {pattern: reset}, subcategory: net}, {onExitCodes: {values: [75]}}]}]"


def attempts(failures, *documents, job=""):
    bundle = load(*documents, f"jobs: [{{command: x, {job}}}]")
    return simulate_failures(
        bundle.jobs[0][0],
        bundle.check_config(Config()),
        bundle.nodes,
        list(map(parse_failure, failures.split())),
    ).attempts


def test_each_failure_gets_its_rule_size_delay_and_budget():
    policy = """{kind: RetryPolicy, name: default, retryLimit: 4, backoff: {jitter: 0}, rules: [
        {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2, max: fit}}}},
        {action: Retry, onCategory: flaky, retryLimit: 1}]}"""
    made = attempts(
        "oom drained oom exit:1:reset exit:1:reset oom",
        CATEGORIES,
        policy,
        "{kind: Node, name: a, resources: {cpu: 1, memory: 1500Mi}}",
    )
    assert [
        (each.memory_bytes // MI, each.rule, each.decision, each.delay_seconds, each.retries_left)
        for each in made
    ] == [
        (512, 0, "retry", 10, 3),
        (1024, None, "requeue", 0, None),
        (1024, 0, "retry", 20, 2),
        (1500, 1, "retry", 40, 0),
        (1500, 1, "fail_rule_limit", None, None),
    ]


@pytest.mark.parametrize(
    ("window", "seconds"),
    [
        ("{limit: 3}", [300, 600, 1200, 2400]),
        ("{growth: linear, max: 12m, limit: 3}", [300, 600, 720, 720]),
        ("{growth: none, limit: 1}", [300, 300]),
    ],
)
def test_the_start_window_grows_as_told_up_to_its_limit(window, seconds):
    made = attempts("start-timeout " * 9, job=f"failFast: true, startWindow: {window}")
    assert ([each.start_window_seconds for each in made], made[-1].decision) == (seconds, "fail_start_limit")


def test_an_unknown_failure_is_refused():
    with pytest.raises(InputError, match="Did you mean 'timeout'"):
        parse_failure("timout")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            "rules: [{action: Retry, onExitCodes: {values: [1]}}, {action: Fail, onExitCodes: {values: [2]}}, {action: Fail, onExitCodes: {values: [1, 2]}}]",
            "rules[0] and rules[1]",
        ),
        ("rules: [{action: Retry, onCategory: internal, onExitCodes: {values: [1]}}]", "exit codes"),
        ("retryLimit: 21", "above globalMaxRetries"),
        ("rules: [{action: Retry, onCategory: oom, retryLimit: 99}]", "above globalMaxRetries"),
        (
            "rules: [{action: Retry, onCategory: flakey}]",
            "nothing produces the category 'flakey'. Did you mean 'flaky'?",
        ),
        (
            "rules: [{action: Retry, onCategory: flaky, onSubcategory: disk}]",
            "nothing produces the subcategory",
        ),
        ("rules: [{action: Fail, onCategory: internal, onSubcategory: drained}]", "without asking a policy"),
        ("rules: [{action: Retry, onCategory: timeout, onConditions: [OOMKilled]}]", "condition OOMKilled"),
        ("rules: [{action: Retry, onExitCodes: {values: [0]}}]", "from 1 to 255"),
        (
            "rules: [{action: Retry, onCategory: flaky}, {action: Fail, onCategory: flaky, onSubcategory: net}]",
            "goes to rules[0].",
        ),
        (
            "rules: [{action: Retry, onExitCodes: {operator: NotIn, values: [1]}}, {action: Fail, onExitCodes: {values: [2]}}]",
            "goes to rules[0].",
        ),
        (
            "rules: [{action: Fail, onCategory: flaky, onSubcategory: net}, {action: Retry, onCategory: flaky}, {action: Retry, onCategory: internal}]",
            None,
        ),
    ],
)
def test_what_a_policy_can_never_do_is_pointed_out(fields, said):
    config = config_of(CATEGORIES, f"{{kind: RetryPolicy, name: p, {fields}}}")
    assert [said in each.message for each in doubts_about(config.policies["p"], config)] == (
        [True] if said else []
    )


def test_a_requeue_during_a_cooldown_shows_the_wait():
    policy = "{kind: RetryPolicy, name: default, retryLimit: 9, defaultAction: Retry, cooldown: {afterFailures: 2}}"
    assert [each.delay_seconds for each in attempts("exit:1 exit:1 drained", policy)] == [0, 120, 120, None]


def test_an_elastic_jobs_oom_is_at_its_limit():
    policy = "{kind: RetryPolicy, name: default, extends: elastic, retryLimit: 2}"
    made = attempts("reclaimed oom", policy, job="resources: {memory: 100Mi}")
    assert [(each.memory_bytes // MI, each.memory_limit_bytes // MI) for each in made] == [
        (100, 400),
        (100, 400),
        (800, 1600),
    ]


def test_the_built_in_policies_draw_no_warning():
    assert [doubt for each in Config().all_policies.values() for doubt in doubts_about(each, Config())] == []


def test_a_job_that_does_not_see_its_input_moves_on_whatever_its_policy_and_at_last_fails():
    made = attempts("missing-input " * 9, job="failFast: true")
    assert len({each.node for each in made}) == len(made) == 6
    assert [each.decision for each in made] == ["requeue"] * 5 + ["fail_return_limit"]
