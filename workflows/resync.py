"""Fills a pool's new run from its nodes and jobs. It is apart, so that the pool can continue as new."""

from temporalio import workflow

from mulligan.activities.control.resync import ResyncActivities
from mulligan.engine import names
from mulligan.engine.pool.messages import Resynced, ResyncRequest
from mulligan.workflows.common import NO_LIMIT, call, post

# The time for the last jobs of the old run to reach Temporal's index.
_INDEX_SECONDS = 3


@workflow.defn(name=names.RESYNC_WORKFLOW)
class ResyncWorkflow:
    @workflow.run
    async def run(self, resync: ResyncRequest) -> None:
        can_list = await call(ResyncActivities.recall_fleet, resync, limit=NO_LIMIT)
        await post(resync.pool, Resynced(resync=resync.id))
        if can_list:
            await workflow.sleep(_INDEX_SECONDS)
            await call(ResyncActivities.recall_jobs, resync, limit=NO_LIMIT)
