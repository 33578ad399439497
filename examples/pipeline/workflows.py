"""A team's own workflow: one job for each range, and one more that adds their results."""

import asyncio
from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from activities import Plan, make_plan

from mulligan.client import Job, JobFailedError
from mulligan.workflows import run_job


def primes_job(step: str, *numbers: int) -> Job:
    return Job(
        ["python3", "primes.py", step, *map(str, numbers)], name=step, memory="64Mi", inputs=["primes.py"]
    )


@workflow.defn
class CountPrimes:
    @workflow.run
    async def run(self, below: int) -> int:
        plan: Plan = await workflow.execute_activity(
            make_plan, below, start_to_close_timeout=timedelta(seconds=10)
        )
        try:
            counts = await asyncio.gather(
                *(run_job(primes_job("count", start, end)) for start, end in plan.ranges)
            )
        except JobFailedError as error:
            workflow.logger.error("Giving up after %d attempts.", len(error.record.attempts))
            raise
        total = await run_job(primes_job("add", *(each.result for each in counts)))
        return total.result
