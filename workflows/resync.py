"""Has each job of a new pool state itself again. It is apart so that the pool can continue as new."""

from temporalio import workflow

from mulligan.activities.control.resync import Roll, RollCallActivities
from mulligan.engine import names
from mulligan.workflows.common import call

# For the last jobs of the old pool to reach Temporal's index.
_INDEX_SECONDS = 3


@workflow.defn(name=names.ROLL_CALL_WORKFLOW)
class RollCallWorkflow:
    @workflow.run
    async def run(self, roll: Roll) -> None:
        await workflow.sleep(_INDEX_SECONDS)
        await call(RollCallActivities.recall_jobs, roll)


async def call_the_roll(pool: str) -> None:
    """Returns when it is safe to place jobs."""
    info = workflow.info()
    roll = Roll(pool=pool, began_at=info.workflow_start_time)
    if await call(RollCallActivities.recall_fleet, roll):
        await workflow.start_child_workflow(
            RollCallWorkflow.run,
            roll,
            id=names.roll_call_id(pool, info.run_id),
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )
