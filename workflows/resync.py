"""Has each job of a new pool state itself again. It is apart so that the pool can continue as new."""

from temporalio import workflow

from mulligan.activities.control.resync import ResyncActivities, ResyncRequest
from mulligan.engine import names
from mulligan.workflows.common import call

# For the last jobs of the old pool to reach Temporal's index.
_INDEX_SECONDS = 3


@workflow.defn(name=names.RESYNC_WORKFLOW)
class ResyncWorkflow:
    @workflow.run
    async def run(self, resync: ResyncRequest) -> None:
        await workflow.sleep(_INDEX_SECONDS)
        await call(ResyncActivities.recall_jobs, resync)


async def resync_pool(pool: str) -> None:
    """Returns when it is safe to place jobs."""
    info = workflow.info()
    resync = ResyncRequest(pool=pool, began_at=info.workflow_start_time)
    if await call(ResyncActivities.recall_fleet, resync):
        await workflow.start_child_workflow(
            ResyncWorkflow.run,
            resync,
            id=names.resync_id(pool, info.run_id),
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        )
