"""The most memory that a job's policy would grow it to, which an elastic attempt may use at once."""

from mulligan.engine.retry.evaluation import first_match
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.mutations import grow_memory
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.inheritance import ResolvedPolicy

_KILLED = 137


def growth_limit(memory: int, retries_used: int, policies: list[ResolvedPolicy], config: Config) -> int:
    """Return the memory that the job would reach if each retry that is left followed an OOM."""
    failure = categorize(Ending.OOM, _KILLED, "", config.categories)
    assert failure
    policy, position = first_match(failure, policies)
    rule = None if position is None else policy.rules[position]
    resources = rule.mutate.resources if rule and rule.action == "Retry" and rule.mutate else None
    if not (rule and resources and resources.memory):
        return memory
    budget = min(config.settings.global_max_retries, policy.retry_limit)
    budget = budget if rule.retry_limit is None else min(budget, rule.retry_limit)
    for _ in range(budget - retries_used):
        memory = grow_memory(memory, resources.memory)
    return memory
