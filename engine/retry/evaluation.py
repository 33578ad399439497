"""The checks that need no knowledge of the fleet, in their fixed order."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from mulligan.engine.model import Model
from mulligan.engine.retry.delay import merge_backoffs
from mulligan.engine.retry.failure import Ending, Failure, categorize
from mulligan.engine.retry.mutations import _KILLED, Mutation, grow, grow_memory
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.spec.categories import INTERNAL
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.inheritance import ResolvedPolicy, chain_of, resolved
from mulligan.engine.spec.policy import Mutate, RetryPolicy, Rule


class RoundConfig(Model):
    """The part of the configuration that some failures need, looked up once for them all."""

    global_max_retries: int
    # The policies as written, and their parents. Resolved, they could be far larger than the configuration.
    policies: dict[str, RetryPolicy]
    by_queue: dict[str, tuple[str, ...]]

    @classmethod
    def covering(cls, failures: Iterable[FailedAttempt], config: Config) -> "RoundConfig":
        by_queue: dict[str, tuple[str, ...]] = {}
        named: set[str | None] = set()
        for failed in failures:
            named.add(failed.policy)
            if failed.queue not in by_queue:
                by_queue[failed.queue] = config.policy_names_of(failed.queue)
                named.update(by_queue[failed.queue])
        known = config.all_policies
        named |= {each.name for name in known if name in named for each in chain_of(known[name], known)}
        return cls(
            global_max_retries=config.settings.global_max_retries,
            policies={name: policy for name, policy in known.items() if name in named},
            by_queue=by_queue,
        )

    def policies_for(self, failed: FailedAttempt) -> list[ResolvedPolicy]:
        """Resolve the policies for a failure. A job whose own policy was deleted gets its queue's."""
        names = (failed.policy,) if failed.policy in self.policies else self.by_queue[failed.queue]
        return [resolved(self.policies[name], self.policies) for name in names]


class Evaluation(NamedTuple):
    """The policy's verdict. A retry is only a candidate, until the round has checked that the job fits."""

    plan: Plan
    clamp_to_fit: tuple[str, ...] = ()
    avoid_same_node: bool | Literal["prefer"] = False


def evaluate(failed: FailedAttempt, round_config: RoundConfig) -> Evaluation:
    policy, position = first_match(failed.failure, round_config.policies_for(failed))
    rule, rule_id = None if position is None else policy.rules[position], f"{policy.name}#{position}"
    counts = failed.counts
    mutate = rule.mutate if rule and rule.mutate and not _node_was_lost(failed.failure) else Mutate()
    mutation = grow(failed.params, mutate, failed.failure.condition)

    def fail(decision: Decision, message: str) -> Evaluation:
        return Evaluation(final_plan(failed, decision, policy.name, message).but(rule=position))

    if failed.fail_fast:
        return fail(Decision.FAIL_FAST, "The job has failFast set.")
    if counts.retries >= round_config.global_max_retries:
        return fail(
            Decision.FAIL_GLOBAL_LIMIT, f"The pool's globalMaxRetries is {round_config.global_max_retries}."
        )
    if rule and rule.action == "Fail":
        return fail(Decision.FAIL_RULE, f"A rule of policy {policy.name} says not to retry this.")
    if not rule and policy.default_action == "Fail":
        return fail(Decision.FAIL_DEFAULT, f"No rule of policy {policy.name} retries this.")
    if counts.retries >= policy.retry_limit:
        return fail(
            Decision.FAIL_POLICY_LIMIT, f"Policy {policy.name} has a retryLimit of {policy.retry_limit}."
        )
    if rule and rule.retry_limit is not None and counts.by_rule.get(rule_id, 0) >= rule.retry_limit:
        return fail(Decision.FAIL_RULE_LIMIT, f"The matching rule has a retryLimit of {rule.retry_limit}.")
    if mutation.exhausted:
        return fail(Decision.FAIL_MUTATION_LIMIT, mutation.exhausted)
    left = [min(round_config.global_max_retries, policy.retry_limit) - counts.retries]
    if rule and rule.retry_limit is not None:
        left.append(rule.retry_limit - counts.by_rule.get(rule_id, 0))
    return Evaluation(
        _retry(failed, policy, rule, rule_id, mutation).but(rule=position, retries_left=min(left) - 1),
        mutation.clamp_to_fit,
        mutate.affinity.avoid_same_node if mutate.affinity else False,
    )


def _retry(
    failed: FailedAttempt, policy: ResolvedPolicy, rule: Rule | None, rule_id: str, mutation: Mutation
) -> Plan:
    counts = failed.counts
    curve = merge_backoffs(policy.backoff, rule.backoff if rule else None, failed.backoff)
    if counts.retries < policy.immediate_retries:
        curve = None
    return Plan(
        job=failed.job,
        attempt=failed.attempt,
        decision=Decision.RETRY,
        params=mutation.params,
        counts=counts.but(
            retries=counts.retries + 1,
            delayed_retries=counts.delayed_retries + bool(curve),
            by_rule=counts.by_rule | ({rule_id: counts.by_rule.get(rule_id, 0) + 1} if rule else {}),
        ),
        delay=curve.delay(counts.delayed_retries + 1, f"{failed.job}/{failed.attempt}") if curve else 0,
        policy=policy.name,
    )


def first_match(failure: Failure, policies: list[ResolvedPolicy]) -> tuple[ResolvedPolicy, int | None]:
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


def oom_rule(policies: list[ResolvedPolicy], config: Config) -> tuple[ResolvedPolicy, Rule | None]:
    """Return the policy that would judge an OOM, and its matching rule."""
    failure = categorize(Ending.OOM, _KILLED, "", config.categories)
    assert failure
    policy, position = first_match(failure, policies)
    return policy, None if position is None else policy.rules[position]


def growth_limit(memory: int, retries_used: int, policies: list[ResolvedPolicy], config: Config) -> int:
    """Return the memory that the job would reach if each retry that is left followed an OOM."""
    policy, rule = oom_rule(policies, config)
    resources = rule.mutate.resources if rule and rule.action == "Retry" and rule.mutate else None
    if not (rule and resources and resources.memory):
        return memory
    budget = min(config.settings.global_max_retries, policy.retry_limit)
    budget = budget if rule.retry_limit is None else min(budget, rule.retry_limit)
    for _ in range(budget - retries_used):
        memory = grow_memory(memory, resources.memory)
    return memory
