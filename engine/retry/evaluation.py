"""The gates that need no knowledge of the fleet, in their fixed order."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from mulligan.engine.model import Model
from mulligan.engine.retry.delay import merge_backoffs
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.retry.mutations import Mutation, grow
from mulligan.engine.retry.plan import Case, Decision, Plan, final_plan
from mulligan.engine.spec.categories import INTERNAL
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.policy import Mutate, RetryPolicy, Rule


class Rulebook(Model):
    """The part of the configuration that some failures need, looked up once for them all."""

    global_max_retries: int
    policies: dict[str, RetryPolicy]
    by_queue: dict[str, tuple[str, ...]]

    @classmethod
    def covering(cls, cases: Iterable[Case], config: Config) -> "Rulebook":
        by_queue: dict[str, tuple[str, ...]] = {}
        named: set[str | None] = set()
        for case in cases:
            named.add(case.policy)
            if case.queue not in by_queue:
                by_queue[case.queue] = config.policy_names_of(case.queue)
                named.update(by_queue[case.queue])
        return cls(
            global_max_retries=config.settings.global_max_retries,
            policies={name: policy for name, policy in config.all_policies.items() if name in named},
            by_queue=by_queue,
        )

    def policies_for(self, case: Case) -> list[RetryPolicy]:
        """A job whose own policy has been deleted falls back to its queue's."""
        if case.policy in self.policies:
            return [self.policies[case.policy]]
        return [self.policies[name] for name in self.by_queue[case.queue]]


class Evaluation(NamedTuple):
    """A retry here is a candidate: the round has yet to check that the changed job fits."""

    plan: Plan
    clamp_to_fit: bool = False
    avoid_same_node: bool | Literal["prefer"] = False


def evaluate(case: Case, rulebook: Rulebook) -> Evaluation:
    policy, position = _first_match(case.failure, rulebook.policies_for(case))
    rule, rule_id = None if position is None else policy.rules[position], f"{policy.name}#{position}"
    spent = case.spent
    mutate = rule.mutate if rule and rule.mutate and not _node_was_lost(case.failure) else Mutate()
    mutation = grow(case.terms, mutate, case.failure.condition)

    def fail(decision: Decision, message: str) -> Evaluation:
        return Evaluation(final_plan(case, decision, policy.name, message).but(rule=position))

    if case.fail_fast:
        return fail(Decision.FAIL_FAST, "The job has failFast set.")
    if spent.retries >= rulebook.global_max_retries:
        return fail(
            Decision.FAIL_GLOBAL_LIMIT, f"The pool's globalMaxRetries is {rulebook.global_max_retries}."
        )
    if rule and rule.action == "Fail":
        return fail(Decision.FAIL_RULE, f"A rule of policy {policy.name} says not to retry this.")
    if not rule and policy.default_action == "Fail":
        return fail(Decision.FAIL_DEFAULT, f"No rule of policy {policy.name} retries this.")
    if spent.retries >= policy.retry_limit:
        return fail(
            Decision.FAIL_POLICY_LIMIT, f"Policy {policy.name} has a retryLimit of {policy.retry_limit}."
        )
    if rule and rule.retry_limit is not None and spent.by_rule.get(rule_id, 0) >= rule.retry_limit:
        return fail(Decision.FAIL_RULE_LIMIT, f"The matching rule has a retryLimit of {rule.retry_limit}.")
    if mutation.exhausted:
        return fail(Decision.FAIL_MUTATION_LIMIT, mutation.exhausted)
    left = [min(rulebook.global_max_retries, policy.retry_limit) - spent.retries]
    if rule and rule.retry_limit is not None:
        left.append(rule.retry_limit - spent.by_rule.get(rule_id, 0))
    return Evaluation(
        _retry(case, policy, rule, rule_id, mutation).but(rule=position, retries_left=min(left) - 1),
        mutation.clamp_to_fit,
        mutate.affinity.avoid_same_node if mutate.affinity else False,
    )


def _retry(case: Case, policy: RetryPolicy, rule: Rule | None, rule_id: str, mutation: Mutation) -> Plan:
    spent = case.spent
    schedule = merge_backoffs(policy.backoff, rule.backoff if rule else None, case.backoff)
    if spent.retries < policy.immediate_retries:
        schedule = None
    return Plan(
        job=case.job,
        attempt=case.attempt,
        decision=Decision.RETRY,
        terms=mutation.terms,
        spent=spent.but(
            retries=spent.retries + 1,
            delayed_retries=spent.delayed_retries + bool(schedule),
            by_rule=spent.by_rule | ({rule_id: spent.by_rule.get(rule_id, 0) + 1} if rule else {}),
        ),
        delay=schedule.delay(spent.delayed_retries + 1, f"{case.job}/{case.attempt}") if schedule else 0,
        policy=policy.name,
    )


def _first_match(failure: Failure, policies: list[RetryPolicy]) -> tuple[RetryPolicy, int | None]:
    for policy in policies:
        for position, rule in enumerate(policy.rules):
            if matches(rule, failure):
                return policy, position
    return policies[0], None


def matches(rule: Rule, failure: Failure) -> bool:
    return (
        rule.on_category in (None, failure.category)
        and rule.on_subcategory in (None, failure.subcategory)
        and (not rule.on_exit_codes or rule.on_exit_codes.match(failure.exit_code))
        and (not rule.on_conditions or failure.condition in rule.on_conditions)
    )


def _node_was_lost(failure: Failure) -> bool:
    return (failure.category, failure.subcategory) == (INTERNAL, Ending.LOST)
