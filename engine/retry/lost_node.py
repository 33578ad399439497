"""Finds a policy under which a node's reboot would fail a job for good."""

from collections.abc import Iterator

from mulligan.engine.retry.evaluation import first_match
from mulligan.engine.retry.failure import Ending, internal_failure
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.inheritance import ResolvedPolicy, resolved, source_of_rule
from mulligan.engine.spec.policy import BUILT_IN_POLICY, RetryPolicy
from mulligan.engine.spec.source import Problem

_RETRY = "{action: Retry, onCategory: internal}"
_FAIL = f"{{action: Fail, onSubcategory: {Ending.LOST}}}"


def lost_node_doubts(policy: RetryPolicy, config: Config) -> Iterator[Problem]:
    """Warn if a policy would not retry after a lost node. It is judged with its queues' other policies."""
    if not (fault := _fault([resolved(policy, config.policies)], config)):
        return
    queues = [each.name for each in config.queues.values() if policy.name in each.retry_policies]
    is_covered = queues and not any(_fault(config.policies_of(each, None), config) for each in queues)
    if not is_covered or policy.name == config.settings.default_policy_name:
        yield Problem(
            (),
            f"policy {policy.name} would not retry a job whose node is lost, as in a reboot: {fault} "
            f"If that is meant, start its rules with {_FAIL}.",
        )


def _fault(policies: list[ResolvedPolicy], config: Config) -> str | None:
    """Say why these policies would fail a job whose node is lost, and the fix. None if there is no fault."""
    policy, position = first_match(internal_failure(Ending.LOST), policies)
    written = config.all_policies[policy.name]
    if position is not None:
        rule = policy.rules[position]
        if rule.action == "Fail" and rule.on_subcategory == Ending.LOST:
            return None
        if rule.action == "Fail" or rule.retry_limit == 0:
            source, there = source_of_rule(written, position, config.policies)
            return f"rules[{there}] of {source} fails it. Put {_RETRY} before that."
    elif policy.default_action == "Fail":
        default_is_another = BUILT_IN_POLICY.name in config.policies.keys() - {policy.name}
        if written.extends or default_is_another:
            return f"no rule matches. Add the rule {_RETRY}."
        return f"no rule matches. Add `extends: default`, or the rule {_RETRY}."
    return None if policy.retry_limit else "its retryLimit is 0. Raise that."
