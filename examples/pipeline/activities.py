"""A team's own activity."""

from dataclasses import dataclass
from itertools import pairwise

from temporalio import activity

PARTS = 4


@dataclass
class Plan:
    ranges: list[tuple[int, int]]


@activity.defn
async def make_plan(below: int) -> Plan:
    return Plan(list(pairwise(below * part // PARTS for part in range(PARTS + 1))))
