import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.spec.config import Change, Config, Removal
from support.specs import config_of, load

TREE = """
    {kind: RetryPolicy, name: p, retryLimit: 1}
    ---
    kind: Queue
    name: lab
    retryPolicies: [p]
    properties: {application.unschedasks.backoff: 5, application.unschedasks.backoff.delay: 7s}
    ---
    {kind: Queue, name: lab.x.y, properties: {application.unschedasks.backoff: 0}}
"""


def test_policies_and_each_property_come_from_the_nearest_ancestor():
    config = config_of(TREE)
    assert (config.policy_names_of("lab.x.y"), config.policy_names_of("default")) == (("p",), ("default",))
    assert [config.backoff_of(queue) for queue in ("lab.x", "lab.x.y", "default")] == [
        (5, 7),
        (0, 7),
        (0, 30),
    ]


def test_a_policy_in_use_cannot_be_deleted():
    with pytest.raises(InputError, match="in use by queue lab"):
        config_of(TREE).changed(Change(removals=(Removal(kind="policy", name="p"),)))


def test_a_queue_cannot_name_a_missing_policy():
    with pytest.raises(InputError, match="no retry policy 'q'"):
        Config().changed(load("{kind: Queue, name: a, retryPolicies: [q]}").change)


def test_only_a_real_change_makes_a_version():
    config = config_of(TREE)
    assert (config.version, config.changed(load(TREE).change).version) == (1, 1)
    assert Config.model_validate_json(config.model_dump_json()) == config


def test_an_attempt_keeps_the_categories_of_its_grant():
    config = Config()
    for document in (
        "{kind: ErrorCategories, defaultCategory: a}",
        "{kind: Queue, name: q}",
        "{kind: ErrorCategories, defaultCategory: b}",
    ):
        config = config.changed(load(document).change)
    assert [config.categories_at(version).default_category for version in range(4)] == [
        "uncategorized",
        "a",
        "a",
        "b",
    ]


def test_settings_that_leave_an_earlier_one_out_are_warned_of():
    before = load("{kind: Settings, store: /mnt/store, globalMaxRetries: 3}").change.settings
    [warning] = load("{kind: Settings, sharedFilesystem: true, globalMaxRetries: 20}").dropped_settings(
        before
    )
    assert "this resets store." in warning
