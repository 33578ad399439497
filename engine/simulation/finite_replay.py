"""Replays a trace on so many nodes, where only memory binds."""

from collections.abc import Sequence

from mulligan.engine.errors import InputError
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Ending
from mulligan.engine.simulation.ramped_fleet import START, RampedFleet, RampedJob
from mulligan.engine.simulation.ramped_node import Ramp
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.policy import BUILT_IN_POLICY, ELASTIC_POLICY, RetryPolicy
from mulligan.engine.spec.quantities import CPU, MEMORY

MOST_ROWS_ON_NODES = 50_000
POLICIES = {
    "requested": BUILT_IN_POLICY,
    "learned": BUILT_IN_POLICY.but(learn_memory=True),
    "elastic": ELASTIC_POLICY,
}
_STEPS = 20
_EVEN_RAMP = tuple(step / _STEPS for step in range(_STEPS))


class FleetFigures(Model):
    """The figures of a replay on finite nodes. This is JSON that users read."""

    # The time from the first submission to the last end.
    total_seconds: float
    # Attempts that ran out of memory or gave way, and that number for each job.
    stops: int
    stop_rate: float
    # Jobs that needed more than a node has.
    failed: int


def ramp_of(row: Row) -> Ramp:
    """Return a row's memory over time: each step jumps to its band's top. With no ramp it grows evenly."""
    shares = row.ramp or _EVEN_RAMP
    steps = {share * row.seconds: row.peak * (step + 1) // len(shares) for step, share in enumerate(shares)}
    return sorted(steps.items())


def replay_on_nodes(rows: Sequence[Row], nodes: int, node_memory: int, policy: RetryPolicy) -> FleetFigures:
    """Replay a trace on nodes. A row is submitted at its start, or at once, and asks for a node at most."""
    if len(rows) > MOST_ROWS_ON_NODES:
        raise InputError(
            f"--nodes: it takes a trace of up to {MOST_ROWS_ON_NODES:,} rows. Give a part of it."
        )
    job = JobSpec(command="simulated", retry_policy=policy.name)
    jobs = {
        str(number): RampedJob(
            job.but(name=row.template, resources={CPU: 0, MEMORY: min(row.request, node_memory)}),
            ramp_of(row),
            row.seconds,
            row.start or 0,
        )
        for number, row in enumerate(rows)
    }
    specs = [
        NodeSpec(name=f"n{each}").but(resources={CPU: 1000, MEMORY: node_memory}) for each in range(nodes)
    ]
    fleet = RampedFleet(Config(policies={policy.name: policy}), specs, jobs)
    fleet.run()
    records = [each.machine.record for each in fleet.jobs.values()]
    attempts = (attempt for record in records for attempt in record.attempts)
    stops = sum(each.category == Ending.OOM or each.subcategory == Ending.RECLAIMED for each in attempts)
    return FleetFigures(
        total_seconds=round(fleet.now - START, 3),
        stops=stops,
        stop_rate=round(stops / len(rows), 4),
        failed=sum(each.state is not State.SUCCEEDED for each in records),
    )
