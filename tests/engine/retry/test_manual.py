import pytest

from mulligan.engine.retry.failure import Failure
from mulligan.engine.retry.manual import outgrowing, within_fit
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.scheduling.fit import FitResult
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.inheritance import resolved
from support.specs import load

PARAMS = AttemptParams(shape=Shape(resources={"cpu": 1000, "memory": 100 << 20}), time_limit=60)
OOM = Failure(category="oom", condition="OOMKilled")


@pytest.mark.parametrize(
    ("failure", "rule", "mebibytes", "seconds"),
    [
        (OOM, "onCategory: oom, mutate: {resources: {memory: {factor: 1.5}}}", 150, 60),
        (OOM, "onCategory: oom, mutate: {resources: {memory: {factor: 1.5, max: 100Mi}}}", 200, 60),
        (OOM, "onCategory: timeout", 200, 60),
        (OOM.but(category="hungry"), "onCategory: timeout", 200, 60),
        (
            Failure(category="heap"),
            "onCategory: heap, mutate: {resources: {memory: {static: 20Mi}}}",
            120,
            60,
        ),
        (Failure(category="timeout"), "onCategory: timeout, mutate: {timeLimit: {factor: 3}}", 100, 180),
        (Failure(category="timeout"), "onCategory: oom", 100, 120),
        (Failure(category="uncategorized", exit_code=1), "onCategory: oom", 100, 60),
    ],
)
def test_what_has_just_run_out_grows_by_its_rule_or_else_doubles(failure, rule, mebibytes, seconds):
    policies = load(
        f"{{kind: RetryPolicy, name: p, retryLimit: 1, rules: [{{action: Retry, {rule}}}]}}"
    ).change.policies
    grown = outgrowing(failure, PARAMS, [resolved(each, {}) for each in policies])
    assert (grown.shape.memory >> 20, grown.time_limit) == (mebibytes, seconds)


@pytest.mark.parametrize(("mutate", "mebibytes"), [("{resources: {disk: {factor: 3}}}", 30), ("{}", 20)])
def test_a_disk_that_was_outgrown_grows_by_its_rule_or_else_doubles(mutate, mebibytes):
    rule = f"{{action: Retry, onCategory: disk, mutate: {mutate}}}"
    [policy] = load(f"{{kind: RetryPolicy, name: p, retryLimit: 1, rules: [{rule}]}}").change.policies
    params = PARAMS.but(shape=PARAMS.shape.with_amount("disk", 10 << 20))
    grown = outgrowing(Failure(category="disk", condition="OutOfDisk"), params, [resolved(policy, {})])
    assert (grown.shape.resources["disk"] >> 20, grown.shape.memory >> 20) == (mebibytes, 100)


@pytest.mark.parametrize(("largest", "mebibytes"), [(80, 80), (50, 100), (None, 100)])
def test_a_size_that_no_node_has_becomes_the_largest_unless_that_has_failed(largest, mebibytes):
    fit = FitResult(fits=False, most_memory=largest and largest << 20)
    assert within_fit(PARAMS, 50 << 20, fit).shape.memory >> 20 == mebibytes
