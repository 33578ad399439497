"""What a mass failure costs to plan. Every job grows and avoids its node, so both probes are needed."""

import time
from dataclasses import replace

import rigs
from rigs import TRUE, timed

from mulligan.activities.tasks import for_each
from mulligan.client.internal.files.yaml_files import read_files
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.pool.pending import MOST_FAILURES_A_ROUND
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.retry.evaluation import RoundConfig
from mulligan.engine.retry.failure import Failure
from mulligan.engine.retry.plan import AttemptParams, FailedAttempt
from mulligan.engine.retry.round import RoundInput, RoundResult
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.quantities import MEBIBYTE

FAILURES, SHAPES, PLANNED_ALONE = 1_000, 10, 100
FAILING = replace(TRUE, command="test $MULLIGAN_ATTEMPT = 2 || exit 75")
MUTATE = {"resources": {"memory": {"factor": 2}}, "affinity": {"avoidSameNode": True}}
POLICY = {
    "kind": "RetryPolicy",
    "name": "default",
    "retryLimit": 1,
    "rules": [{"action": "Retry", "onExitCodes": {"values": [75]}, "mutate": MUTATE}],
}


def memory_of(number):
    return (64 + number % SHAPES) * MEBIBYTE


def probing(rounds):
    return {
        "rounds": len(rounds),
        "mostProbeCalls": max(each.probe_calls for each in rounds),
        "mostProbedShapes": max(each.probed_shapes for each in rounds),
        "mostFailures": max(each.failures for each in rounds),
    }


async def of_real_jobs(rig, pool):
    """Two cores cannot fail a thousand processes in one instant, so these spread over many rounds."""
    client = rig.clients[pool.name]
    began = time.perf_counter()
    ids = await client.submit_many([replace(FAILING, memory=memory_of(each)) for each in range(FAILURES)])
    records = await for_each(ids, client.wait)
    seconds = time.perf_counter() - began
    assert {(record.state, len(record.attempts)) for record in records} == {("Succeeded", 2)}
    rounds = await for_each({record.attempts[0].round for record in records}, pool.round)
    return probing(rounds) | {"seconds": seconds}


async def all_at_once(rig, pool):
    """The real round workflow and probes, given the failures as the pool would give them."""
    config = await pool.config()

    async def plan(failures):
        work = RoundInput(
            pool=pool.name, round_config=RoundConfig.covering(failures, config), failures=tuple(failures)
        )
        result = await rig.temporal.execute_workflow(
            names.ROUND_WORKFLOW,
            work,
            id=f"round-{time.monotonic_ns()}",
            task_queue=names.pool_task_queue(pool.name, REVISION),
            result_type=RoundResult,
        )
        assert result.summary.decisions == {"retry": len(failures)}
        return result.summary

    failures = [
        FailedAttempt(
            job=f"job-{number}",
            attempt=1,
            queue="default",
            template="t",
            failure=Failure(category="uncategorized", exit_code=75),
            params=AttemptParams(shape=Shape(resources={"cpu": 1000, "memory": memory_of(number)})),
            tried_nodes=("n0",),
        )
        for number in range(FAILURES)
    ]
    began = time.perf_counter()
    rounds = await for_each(
        (
            failures[first : first + MOST_FAILURES_A_ROUND]
            for first in range(0, FAILURES, MOST_FAILURES_A_ROUND)
        ),
        plan,
        1,
    )
    together = (time.perf_counter() - began) / FAILURES
    alone = await timed(for_each(([each] for each in failures[:PLANNED_ALONE]), plan, 1)) / PLANNED_ALONE
    return probing(rounds) | {
        "msPerFailure": together * 1000,
        "msPerFailureAlone": alone * 1000,
        "speedUp": alone / together,
    }


async def measure():
    async with rigs.mulligan(nodes=2) as rig:
        pool = PoolClient(rig.temporal, "default")
        await pool.change(read_files([POLICY]).change)
        return {"atOnce": await all_at_once(rig, pool), "realJobs": await of_real_jobs(rig, pool)}
