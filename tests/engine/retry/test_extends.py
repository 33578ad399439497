import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.model import json_bytes
from mulligan.engine.retry.evaluation import RoundConfig, evaluate
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.config import Change, Config, Removal
from mulligan.engine.spec.inheritance import source_of_rule
from support.failures import failed_attempt
from support.specs import MI, config_of, load

ON_75 = "{action: Retry, onExitCodes: {values: [75]}}"


def policy(name, fields=""):
    return f"{{kind: RetryPolicy, name: {name}, {fields}}}"


def plan_of(config, name, ending=Ending.OOM, exit_code=137):
    """Through JSON, as the configuration and a round's input travel."""
    failed = failed_attempt(ending=ending, exit_code=exit_code, policy=name)
    round_config = RoundConfig.covering([failed], Config.model_validate_json(config.model_dump_json()))
    return evaluate(failed, RoundConfig.model_validate_json(round_config.model_dump_json())).plan


def doubts(*documents, before=None):
    bundle = load(*documents)
    return bundle.warnings + bundle.doubts(bundle.check_config(before or Config()))


def test_own_rules_come_first_and_their_numbers_count_on_up_the_chain():
    config = config_of(
        policy("child", "extends: parent, rules: [{action: Fail, onExitCodes: {values: [76]}}]"),
        policy("parent", "extends: default, rules: [{action: Retry, onExitCodes: {values: [75, 76]}}]"),
    )
    plans = [plan_of(config, "child", Ending.EXITED, code) for code in (76, 75, 1)]
    plans += [plan_of(config, "child"), plan_of(config, "child", Ending.LOST, None)]
    assert [(each.policy, each.rule, each.decision) for each in plans] == [
        ("child", 0, "fail_rule"),
        ("child", 1, "retry"),
        ("child", None, "fail_default"),
        ("child", 2, "retry"),
        ("child", 3, "retry"),
    ]
    assert plans[3].params.shape.memory == 128 * MI
    assert source_of_rule(config.policies["child"], 3, config.policies) == ("default", 1)


def test_a_field_is_inherited_unless_it_is_set_even_to_its_default():
    config = config_of(
        policy(
            "parent",
            "retryLimit: 7, defaultAction: Retry, immediateRetries: 2, learnMemory: true, "
            "cooldown: {delay: 9s}, backoff: {initialDelay: 5s, jitter: 0.5}",
        ),
        policy("heir", "extends: parent, retryLimit: null, backoff: {jitter: 0}"),
        policy(
            "own",
            "extends: parent, retryLimit: 0, defaultAction: Fail, immediateRetries: 0, learnMemory: false",
        ),
    )
    [heir], [own] = (config.policies_of("default", name) for name in ("heir", "own"))
    assert [
        (each.retry_limit, each.default_action, each.immediate_retries, each.learn_memory)
        for each in (heir, own)
    ] == [
        (7, "Retry", 2, True),
        (0, "Fail", 0, False),
    ]
    assert (heir.backoff.initial_delay, heir.backoff.jitter, config.cooldown_of("default", "heir").delay) == (
        5,
        0,
        9,
    )


def test_a_change_of_the_parent_reaches_its_children():
    config = config_of(policy("child", "extends: default"))
    assert plan_of(config, "child").decision == "retry"
    config = config.changed(load(policy("default", "retryLimit: 3")).change)
    assert plan_of(config, "child").decision == "fail_default"
    config = config.changed(Change(removals=(Removal(kind="policy", name="default"),)))
    assert plan_of(config, "child").decision == "retry"


def test_the_policy_that_replaces_the_built_in_one_may_extend_it():
    config = config_of(
        policy("default", f"extends: default, rules: [{ON_75}]"), policy("p", "extends: default")
    )
    assert [plan_of(config, "p", Ending.EXITED, 75).rule, plan_of(config, "p").rule] == [0, 1]


@pytest.mark.parametrize(
    ("parents", "said"),
    [
        (
            {"a": "defualt"},
            "test.yaml:1: extends: there is no retry policy 'defualt'. Did you mean 'default'",
        ),
        ({"a": "a"}, "cycle: a extends a\\. "),
        ({"a": "b", "b": "c", "c": "b"}, "cycle: a extends b extends c extends b\\. "),
        ({"default": "a", "a": "default"}, "cycle: default extends a extends default\\. "),
    ],
)
def test_an_unknown_parent_or_a_cycle_is_refused(parents, said):
    with pytest.raises(InputError, match=said):
        config_of(*(policy(name, f"extends: {parent}") for name, parent in parents.items()))


def test_a_later_change_can_neither_close_a_cycle_nor_lengthen_a_chain_nor_delete_a_parent():
    config = config_of(policy("p0"), *(policy(f"p{each + 1}", f"extends: p{each}") for each in range(8)))
    for change, said in (
        (load(policy("p0", "extends: p2")).change, "cycle"),
        (load(policy("p0", "extends: default")).change, "'p8' would have over 8"),
        (Change(removals=(Removal(kind="policy", name="p3"),)), "in use by policy p4"),
    ):
        with pytest.raises(InputError, match=said):
            config.changed(change)


def test_a_round_gets_a_large_parent_once_for_all_its_children():
    names = [f"child{each}" for each in range(50)]
    config = config_of(
        policy("parent", f"rules: [{', '.join([ON_75] * 200)}]"),
        *(policy(each, "extends: parent") for each in names),
    )
    round_config = RoundConfig.covering([failed_attempt(policy=each) for each in names], config)
    assert json_bytes(round_config) < json_bytes(config) + 1000


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (f"retryLimit: 5, rules: [{ON_75}]", "Add `extends: default`, or the rule"),
        ("retryLimit: 5, rules: [{action: Retry, onConditions: [Evicted]}]", "no rule matches"),
        ("extends: default, rules: [{action: Fail, onCategory: internal}]", "rules[0] of p fails it"),
        (
            "retryLimit: 5, rules: [{action: Retry, onCategory: internal, retryLimit: 0}]",
            "rules[0] of p fails it",
        ),
        ("extends: default, retryLimit: 0", "retryLimit is 0"),
        (f"extends: default, rules: [{ON_75}]", None),
        ("retryLimit: 1, defaultAction: Retry", None),
        ("retryLimit: 1, rules: [{action: Retry, onCategory: internal}]", None),
        ("retryLimit: 0, rules: [{action: Fail, onSubcategory: lease-expired}]", None),
    ],
)
def test_a_policy_that_would_not_retry_a_lost_node_is_pointed_out(fields, said):
    found = ["node is lost" in each and said in each for each in doubts(policy("p", fields))]
    assert found == ([True] if said else [])


def test_a_policy_is_judged_with_the_others_of_its_queue_and_again_when_they_go():
    documents = (
        policy("p", f"retryLimit: 5, rules: [{ON_75}]"),
        "{kind: Queue, name: q, retryPolicies: [p, default]}",
    )
    assert doubts(*documents) == []
    [doubt] = doubts("{kind: Queue, name: q, retryPolicies: [p]}", before=config_of(*documents))
    assert "policy p would not retry" in doubt


def test_a_changed_parent_warns_of_its_children_too():
    before = config_of(policy("child", "extends: default"), policy("other", "retryLimit: 1"))
    found = doubts(policy("default", "retryLimit: 1"), before=before)
    assert [each.partition(" would")[0].rpartition(" ")[2] for each in found] == ["child", "default"]
