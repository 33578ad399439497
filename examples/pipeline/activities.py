"""A team's own activity."""

import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from temporalio import activity

PARTS = 4


@dataclass
class Plan:
    program: list[str]
    ranges: list[tuple[int, int]]


@activity.defn
async def make_plan(below: int) -> Plan:
    program = [sys.executable, str(Path(__file__).absolute().with_name("primes.py"))]
    return Plan(program, list(pairwise(below * part // PARTS for part in range(PARTS + 1))))
