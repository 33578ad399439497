"""Takes a node's report of its elastic attempts to the pool, in a batch with other messages."""

from temporalio import workflow

from mulligan.engine import names
from mulligan.engine.pool.messages import MemoryUse
from mulligan.workflows.common import post


@workflow.defn(name=names.MEMORY_USE_WORKFLOW)
class MemoryUseWorkflow:
    @workflow.run
    async def run(self, pool: str, use: MemoryUse) -> None:
        await post(pool, use)
