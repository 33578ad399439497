"""`disk` as a resource, and what follows the two failures that it has."""

import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.retry.lint import doubts_about
from mulligan.engine.scheduling.fit import FitQuery, FleetView, check_fit
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.simulation.failure_series import parse_failure, simulate_failures
from mulligan.engine.spec.config import Config
from support.specs import GI, config_of, load, node

NODE = "{kind: Node, name: %s, resources: {cpu: 1, memory: 1Gi, disk: 50Gi}}"


def record_of(failures, *documents, job="resources: {disk: 20Gi}"):
    bundle = load(*documents, f"jobs: [{{command: x, {job}}}]")
    failures = list(map(parse_failure, failures.split()))
    return simulate_failures(bundle.jobs[0][0], bundle.check_config(Config()), bundle.nodes, failures)


def growing(resources):
    return f"{{kind: RetryPolicy, name: default, retryLimit: 9, rules: [{{action: Retry, onCategory: disk, mutate: {{resources: {resources}}}}}]}}"


def test_the_default_policy_doubles_a_disk_up_to_what_fits():
    record = record_of("disk " * 9, NODE % "a")
    assert [each.disk_bytes // GI for each in record.attempts] == [20, 40, 50]
    assert [(each.category, each.decision) for each in record.attempts] == [
        ("disk", "retry"),
        ("disk", "retry"),
        ("disk", "fail_disk_unschedulable"),
    ]
    assert "100Gi disk, but the most on a suitable node is 50Gi disk" in record.message


def test_it_does_so_whatever_the_users_categories_call_the_failure():
    record = record_of("disk", "categories: [{name: killed, rules: [{onExitCodes: {values: [137]}}]}]")
    assert (record.attempts[0].category, record.attempts[0].decision) == ("killed", "retry")


@pytest.mark.parametrize(
    ("documents", "attempts", "said"),
    [
        ([growing("{disk: {static: 5Gi, max: 32Gi}}")], 4, "Its disk, 32Gi, is at the rule's max."),
        (["{kind: Queue, name: default, maxResources: {disk: 30Gi}}"], 2, "is limited to 30Gi disk"),
        ([growing("{disk: {static: 5Gi, max: 32Gi}, memory: {factor: 2, max: fit}}"), NODE % "a"], 4, "32Gi"),
    ],
)
def test_growth_stops_at_a_rules_max_or_a_queues_limit(documents, attempts, said):
    record = record_of("disk " * 9, *documents)
    assert (record.state, len(record.attempts)) == ("Failed", attempts) and said in record.message


def test_a_victim_goes_elsewhere_at_no_cost_but_not_for_ever():
    policy = "{kind: RetryPolicy, name: default, retryLimit: 0}"
    made = record_of("disk-full drained " * 9, policy, NODE % "a", NODE % "b").attempts
    assert [each.node for each in made[:2]] == ["a", "b"]
    assert [each.decision for each in made] == ["requeue"] * 10 + ["fail_return_limit"]


def test_a_victim_that_must_not_run_twice_does_not():
    assert [each.decision for each in record_of("disk-full", job="failFast: true").attempts] == ["fail_fast"]


def test_lint_knows_which_of_the_two_reaches_a_policy():
    config = config_of(
        "{kind: RetryPolicy, name: p, rules: [{action: Retry, onCategory: disk, onConditions: [OutOfDisk]}, {action: Fail, onSubcategory: disk-full}]}"
    )
    assert [each.path for each in doubts_about(config.policies["p"], config)] == [("rules", 1)]


def test_a_disk_is_written_as_memory_is_and_stored_as_earlier_releases_signed_it():
    [(spec, _)] = load("jobs: [{command: x, resources: {disk: 2GB}}]").jobs
    assert spec.model_dump(mode="json")["resources"]["disk"] == str(2 * GI)
    with pytest.raises(InputError, match="Did you mean 20Gi"):
        load("jobs: [{command: x, resources: {disk: 20g}}]")


def test_a_counted_disk_goes_only_to_a_node_that_declares_one():
    def fit(disk, on):
        shape = Shape(resources={"cpu": 1, "memory": 1, "disk": disk})
        return check_fit(FitQuery(queue="q", shape=shape), FleetView(nodes=(on,), limits={}))

    measured, declared = (each.with_measured_disk(GI) for each in (node("a"), node("b", disk=2)))
    assert [fit(disk, on).fits for disk in (1, GI) for on in (measured, declared)] == [
        False,
        True,
        True,
        False,
    ]
    assert "give `disk` a unit" in fit(1, measured).message
