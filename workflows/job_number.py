"""Claims a number for a job's id: Temporal refuses a second workflow of the same id."""

from temporalio import workflow

from mulligan.engine import names


@workflow.defn(name=names.JOB_NUMBER_WORKFLOW)
class JobNumberWorkflow:
    @workflow.run
    async def run(self) -> None:
        pass
