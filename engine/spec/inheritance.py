"""`extends`: from policies as they were written to the policy that holds."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from mulligan.engine.spec.policy import (
    BUILT_IN_POLICIES,
    Action,
    Backoff,
    Cooldown,
    ElasticMemory,
    RetryPolicy,
    Rule,
)

MOST_ANCESTORS = 8


class ResolvedPolicy(NamedTuple):
    """A policy with all that it inherits. It is never stored, so a parent's change reaches it."""

    name: str
    retry_limit: int
    default_action: Action
    backoff: Backoff | None
    immediate_retries: int
    cooldown: Cooldown | None
    learn_memory: bool
    grow_in_place: bool
    elastic_memory: ElasticMemory | None
    rules: tuple[Rule, ...]


def _parent_of(policy: RetryPolicy, policies: Mapping[str, RetryPolicy]) -> RetryPolicy | None:
    built_in = BUILT_IN_POLICIES.get(policy.extends or "")
    # The policy that replaces a built-in one may extend it.
    return (
        built_in
        if built_in and policy.name == built_in.name
        else policies.get(policy.extends or "", built_in)
    )


def chain_of(policy: RetryPolicy, policies: Mapping[str, RetryPolicy]) -> list[RetryPolicy]:
    """List a policy, its parent, and so on upwards. Stop once the chain is too long, as in a cycle."""
    chain = [policy]
    while len(chain) <= MOST_ANCESTORS + 1 and (parent := _parent_of(chain[-1], policies)):
        chain.append(parent)
    return chain


def chain_problem(policy: RetryPolicy, policies: Mapping[str, RetryPolicy]) -> str | None:
    chain = chain_of(policy, policies)
    if len(chain) <= MOST_ANCESTORS + 1:
        return None
    names = [each.name for each in chain]
    for position, each in enumerate(chain):
        if each in chain[:position]:
            return f"this goes in a cycle: {' extends '.join(names[: position + 1])}. Remove one link."
    return f"policy {policy.name!r} would have over {MOST_ANCESTORS} policies above it. Merge some of them."


def resolved(policy: RetryPolicy, policies: Mapping[str, RetryPolicy]) -> ResolvedPolicy:
    chain = chain_of(policy, policies)

    def nearest(field: str) -> Any:
        return next((value for each in chain if (value := getattr(each, field)) is not None), None)

    # A hard limit also switches off the elastic memory of the policies above it.
    growing = takewhile(lambda each: each.grow_in_place is not False, chain)
    elastic = next((each.elastic_memory for each in growing if each.elastic_memory is not None), None)
    return ResolvedPolicy(
        name=policy.name,
        retry_limit=nearest("retry_limit"),
        default_action=nearest("default_action"),
        backoff=_merged([each.backoff for each in chain if each.backoff]),
        immediate_retries=nearest("immediate_retries"),
        cooldown=nearest("cooldown"),
        learn_memory=nearest("learn_memory"),
        grow_in_place=bool(elastic or nearest("grow_in_place")),
        elastic_memory=elastic or None,
        rules=sum((each.rules for each in chain), ()),
    )


def _merged(nearest_first: list[Backoff]) -> Backoff | None:
    if len(nearest_first) < 2:
        return next(iter(nearest_first), None)
    given = {field: value for each in reversed(nearest_first) for field, value in each if value is not None}
    return nearest_first[0].model_copy(update=given)


def source_of_rule(
    policy: RetryPolicy, position: int, policies: Mapping[str, RetryPolicy]
) -> tuple[str, int]:
    """Return the policy in which a resolved policy's rule was written, and its position there."""
    chain = chain_of(policy, policies)
    return [(each.name, own) for each in chain for own in range(len(each.rules))][position]
