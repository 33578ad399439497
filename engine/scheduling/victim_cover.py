"""Picks the fewest victims that free what is lacking, and among those the least work lost."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

from mulligan.engine.spec.quantities import Amounts

# Beyond this many sets to compare, a greedy choice stands. For victims of one size that is the best too.
_MOST_SETS = 300


class Victim(NamedTuple):
    work_lost: float
    job: str
    frees: Amounts


def work_lost_by(victims: Iterable[Victim]) -> float:
    return sum(each.work_lost for each in victims)


def cheapest_cover(lacking: Amounts, candidates: Iterable[Victim]) -> Sequence[Victim] | None:
    """Choose the victims that free what is lacking, or return None if even all of them would not do."""
    useful = sorted(each for each in candidates if any(map(each.frees.get, lacking)))
    if not _covers(useful, lacking):
        return None
    greedy = _greedy_cover(lacking, useful)
    for size in range(1, len(greedy) + 1):
        distinct = _cheapest_of_each_kind(useful, lacking, size)
        if comb(len(distinct), size) > _MOST_SETS:
            break
        if covers := [each for each in combinations(distinct, size) if _covers(each, lacking)]:
            return min(covers, key=work_lost_by)
    return greedy


def _covers(victims: Sequence[Victim], lacking: Amounts) -> bool:
    return all(sum(each.frees.get(name, 0) for each in victims) >= amount for name, amount in lacking.items())


def _greedy_cover(lacking: Amounts, cheapest_first: Sequence[Victim]) -> list[Victim]:
    def gain(victim: Victim) -> int:
        return sum(
            min(victim.frees.get(name, 0), amount) * 1000 // lacking[name] for name, amount in left.items()
        )

    left, others, chosen = dict(lacking), list(cheapest_first), list[Victim]()
    while left:
        chosen.append(best := max(others, key=gain))
        others.remove(best)
        left = {name: rest for name, amount in left.items() if (rest := amount - best.frees.get(name, 0)) > 0}
    for victim in sorted(chosen, reverse=True):
        if _covers(without := [each for each in chosen if each is not victim], lacking):
            chosen = without
    return chosen


def _cheapest_of_each_kind(cheapest_first: Sequence[Victim], lacking: Amounts, most: int) -> list[Victim]:
    kept, seen = [], Counter[tuple[int, ...]]()
    for victim in cheapest_first:
        seen[kind := tuple(min(victim.frees.get(name, 0), amount) for name, amount in lacking.items())] += 1
        if seen[kind] <= most:
            kept.append(victim)
    return kept
