"""Finds unused numbers for the ids of jobs with `numericId`.

A number is at least the seconds since 2026 began. A counter would start again in a new home or namespace, and
a job would then take the output files of an earlier one for its own.
"""

import random
import time
from collections.abc import Sequence
from datetime import timedelta

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.documents.dependency_graph import Written

_START_OF_2026 = 1_767_225_600


async def claim_numbers(pool: PoolClient, jobs: Sequence[Written]) -> list[int]:
    """One for each job that wants one, ascending. It needs no worker."""
    numbers: list[int] = []
    for spec, _ in jobs:
        if spec.numeric_id:
            number = max(int(time.time()) - _START_OF_2026, numbers[-1] + 1 if numbers else 1)
            longest_step = 1
            while not await _claim(pool, number):
                # Submitters that started in the same second spread out, so each needs few tries.
                number += random.randint(1, longest_step)
                longest_step *= 2
            numbers.append(number)
    return numbers


async def _claim(pool: PoolClient, number: int) -> bool:
    try:
        await pool.client.start_workflow(
            names.JOB_NUMBER_WORKFLOW,
            id=names.job_number_id(number),
            task_queue=names.job_task_queue(pool.name),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            execution_timeout=timedelta(days=1),
        )
    except WorkflowAlreadyStartedError:
        return False
    # Temporal forgets a claim sooner than the job that has its number.
    return not await rpc.describe(pool.client, str(number))
