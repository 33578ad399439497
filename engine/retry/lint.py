"""Finds what a policy says and can never do."""

from collections.abc import Iterator

from mulligan.engine.retry.evaluation import first_match, matches
from mulligan.engine.retry.failure import Ending, Failure, internal_failure
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.categories import INTERNAL, OOM, OUT_OF_DISK, TIMEOUT, ErrorCategories
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.inheritance import ResolvedPolicy, resolved, source_of_rule
from mulligan.engine.spec.policy import BUILT_IN_POLICIES, BUILT_IN_POLICY, FILED_AS_OOM, RetryPolicy, Rule
from mulligan.engine.spec.source import Problem

_NEVER_PLANNED = (
    Ending.DRAINED,
    Ending.WALLTIME,
    Ending.RECLAIMED,
    Ending.REQUEUED,
    Ending.PREEMPTED,
    Ending.RETURNED,
    Ending.START_TIMEOUT,
    Ending.MISSING_INPUT,
    Ending.DISK_FULL,
    Ending.OUT_OF_TOUCH,
)
_EXIT_CODES = frozenset(range(256))
_RETRY = "{action: Retry, onCategory: internal}"
_FAIL = f"{{action: Fail, onSubcategory: {Ending.LOST}}}"


def doubts_about(policy: RetryPolicy, config: Config) -> Iterator[Problem]:
    cap = config.settings.global_max_retries
    if policy.retry_limit and policy.retry_limit > cap:
        yield Problem(
            ("retryLimit",), f"{policy.retry_limit} is above globalMaxRetries, so only {cap} apply."
        )
    producible = _producible(config.categories)
    caught = [_catches(rule, producible) for rule in policy.rules]
    for position, rule in enumerate(policy.rules):
        # The built-in policies have this rule for categories that the user may add.
        if rule == FILED_AS_OOM and policy.name in BUILT_IN_POLICIES:
            continue
        if doubt := _unmatchable(rule, producible) or _shadowed(caught[position], caught[:position]):
            yield Problem(("rules", position), f"this rule can never match: {doubt}")
        elif rule.retry_limit and rule.retry_limit > cap:
            yield Problem(
                ("rules", position, "retryLimit"),
                f"{rule.retry_limit} is above globalMaxRetries, so at most {cap} apply.",
            )


def _producible(rules: ErrorCategories) -> list[Failure]:
    """List each combination of category, subcategory and condition that a failure can have."""
    failures = [
        Failure(category=OOM, condition="OOMKilled"),
        Failure(category=TIMEOUT, condition="DeadlineExceeded"),
        Failure(category=Ending.DISK.value, condition=OUT_OF_DISK),
        Failure(category=rules.default_category, subcategory=rules.default_subcategory),
        internal_failure(Ending.LOST),
        internal_failure(Ending.EVICTED).but(condition="Evicted"),
    ]
    if not rules.enabled:
        return failures
    return failures + [
        Failure(category=category.name, subcategory=rule.subcategory, condition=condition)
        for category in rules.categories
        for rule in category.rules
        for condition in rule.on_conditions or (None, "OOMKilled", "DeadlineExceeded", "Evicted", OUT_OF_DISK)
    ]


def _unmatchable(rule: Rule, failures: list[Failure]) -> str | None:
    if rule.on_category in (None, INTERNAL) and rule.on_subcategory in _NEVER_PLANNED:
        return f"{INTERNAL}/{rule.on_subcategory} is requeued without asking a policy."
    in_category = [each for each in failures if rule.on_category in (None, each.category)]
    if not in_category:
        return (
            f"nothing produces the category {rule.on_category!r}. "
            f"{suggest(str(rule.on_category), (each.category for each in failures))}"
        )
    if not (left := [each for each in in_category if rule.on_subcategory in (None, each.subcategory)]):
        return f"nothing produces the subcategory {rule.on_subcategory!r} there."
    if rule.on_conditions and not any(each.condition in rule.on_conditions for each in left):
        return f"no such failure has the condition {' or '.join(rule.on_conditions)}."
    return None


def _codes(rule: Rule) -> frozenset[int]:
    return frozenset(filter(rule.on_exit_codes.match, _EXIT_CODES)) if rule.on_exit_codes else _EXIT_CODES


def _catches(rule: Rule, failures: list[Failure]) -> dict[Failure, frozenset[int]]:
    """Return the exit codes with which the rule matches each failure. 0 stands for having none."""
    codes, by_kind = _codes(rule), rule.but(on_exit_codes=None)
    caught = {
        each: codes & {0} if each.category == INTERNAL else codes
        for each in failures
        if matches(by_kind, each)
    }
    return {each: codes for each, codes in caught.items() if codes}


def _shadowed(
    caught: dict[Failure, frozenset[int]], earlier: list[dict[Failure, frozenset[int]]]
) -> str | None:
    if not caught:
        return "no such failure has one of those exit codes, which run from 1 to 255."
    takers = []
    for position, taken in enumerate(earlier):
        left = {each: codes - taken.get(each, frozenset()) for each, codes in caught.items()}
        if left != caught:
            takers.append(f"rules[{position}]")
        if not any((caught := left).values()):
            return f"all that it would match goes to {' and '.join(takers)}. Put the narrower rule first."
    return None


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
