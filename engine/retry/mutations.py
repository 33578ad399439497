"""How a rule changes the next attempt."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.spec.categories import OUT_OF_DISK
from mulligan.engine.spec.durations import LONGEST, format_duration
from mulligan.engine.spec.inheritance import ResolvedPolicy
from mulligan.engine.spec.policy import MemoryBump, Mutate, TimeLimitBump
from mulligan.engine.spec.quantities import DISK, LARGEST, MEMORY, describe_memory, disk_in

_KILLED = 137


class Mutation(NamedTuple):
    params: AttemptParams
    # The resources that are cut to what fits.
    clamp_to_fit: tuple[str, ...] = ()
    # Set when a retry would only repeat the failure, because what should grow cannot.
    exhausted: str | None = None


def grow_memory(memory: int, bump: MemoryBump) -> int:
    # Through its decimal text, a factor of 1.1 is eleven tenths and not the float just above.
    grown = math.ceil(memory * Fraction(str(bump.factor))) if bump.factor else memory + (bump.static or 0)
    return max(memory, min(grown, bump.max if isinstance(bump.max, int) else LARGEST))


def grow_time_limit(limit: float, bump: TimeLimitBump) -> float:
    grown = (
        math.ceil(round(min(limit * bump.factor, LONGEST) * 1000, 3)) / 1000
        if bump.factor
        else limit + (bump.static or 0)
    )
    return max(limit, min(grown, bump.max or LONGEST))


def grow(params: AttemptParams, mutate: Mutate, condition: str | None) -> Mutation:
    memory_bump = mutate.resources.memory if mutate.resources else None
    disk_bump = mutate.resources.disk if mutate.resources else None
    grown = params
    stuck: dict[str, str] = {}
    if memory_bump:
        grown = grown.but(shape=params.shape.with_memory(grow_memory(params.shape.memory, memory_bump)))
        if grown.shape.memory == params.shape.memory:
            stuck["OOMKilled"] = f"Its memory, {describe_memory(params.shape.memory)}, is at the rule's max."
    if disk_bump and (disk := disk_in(params.shape.resources)):
        grown = grown.but(shape=grown.shape.with_amount(DISK, grow_memory(disk, disk_bump)))
        if grown.shape.resources[DISK] == disk:
            stuck[OUT_OF_DISK] = f"Its disk, {describe_memory(disk)}, is at the rule's max."
    elif disk_bump and condition == OUT_OF_DISK:
        stuck[OUT_OF_DISK] = "It has no `disk` in its `resources` that could grow."
    if mutate.time_limit and params.time_limit:
        grown = grown.but(time_limit=grow_time_limit(params.time_limit, mutate.time_limit))
        if grown.time_limit == params.time_limit:
            stuck["DeadlineExceeded"] = (
                f"Its time limit, {format_duration(params.time_limit)}, is at the rule's max."
            )
    exhausted = " ".join(stuck.values()) if grown == params else stuck.get(condition or "")
    bumps = {MEMORY: memory_bump, DISK: disk_bump}
    clamped = tuple(resource for resource, bump in bumps.items() if bump and bump.max == "fit")
    return Mutation(grown, clamped, exhausted or None)


def memory_ceiling(policies: Iterable[ResolvedPolicy]) -> int | None:
    """Return the most memory that the policies would ever grow a job to, if they name a figure."""
    mutations = (rule.mutate for policy in policies for rule in policy.rules if rule.mutate)
    ceilings = [each.resources.memory.max for each in mutations if each.resources and each.resources.memory]
    figures = [each for each in ceilings if isinstance(each, int)]
    return max(figures) if figures and figures == ceilings else None
