"""What Snakemake calls."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from logging import Logger

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from mulligan.engine.errors import MulliganError

_FLAGS = {"queue": "--mulligan-queue", "retryPolicy": "--mulligan-retry-policy"}
# A look at the jobs costs no call, since their waits run in the background.
_SECONDS_BETWEEN_LOOKS = 0.1


@contextmanager
def _as_workflow_error() -> Iterator[None]:
    try:
        yield
    except MulliganError as error:
        message = re.sub(r"jobs\[\d+\]\.(queue|retryPolicy)", lambda field: _FLAGS[field[1]], str(error))
        raise WorkflowError(f"Mulligan: {message}") from None


class SnakemakeExecutor(RemoteExecutor):
    logger: Logger  # type: ignore[assignment]

    def __post_init__(self) -> None:
        from snakemake_executor_plugin_mulligan.pipeline_run import PipelineRun
        from snakemake_executor_plugin_mulligan.rule_jobs import RuleJobs

        if not {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES} <= set(
            self.workflow.storage_settings.shared_fs_usage
        ):
            raise WorkflowError("Mulligan: --shared-fs-usage: every node must mount the pipeline's folder.")
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "Mulligan: --immediate-submit: rules would start before their inputs are made. "
                "Leave it out, and keep Snakemake running, as under `nohup`."
            )
        with _as_workflow_error():
            self._rule_jobs = RuleJobs(self.executor_settings, self.envvars(), self.logger.warning)
            self._run = PipelineRun(self.executor_settings.pool, self.logger.warning)
        self.logger.info(f"Mulligan runs the jobs. See `mulligan ls {self._run.flags}`.")

    def get_python_executable(self) -> str:
        python = super().get_python_executable()  # type: ignore[no-untyped-call]
        return f"{shlex.quote(python)} -m {__package__}.wrapper"

    def run_job(self, job: JobExecutorInterface) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[JobExecutorInterface]) -> None:
        for job in jobs:
            self.run_job_pre(job)
        with _as_workflow_error():
            ids = self._run.submit([self._rule_jobs.job_of(job, self.format_job_exec(job)) for job in jobs])
        for job, job_id in zip(jobs, ids, strict=True):
            self.logger.info(f"Job {job.jobid} is Mulligan's {job_id}.")
            self.report_job_submission(SubmittedJobInfo(job, external_jobid=job_id))

    # The interface declares a plain generator, and iterates it as an asynchronous one.
    async def check_active_jobs(  # type: ignore[override]
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        from snakemake_executor_plugin_mulligan import reports

        ended = self._run.ended_among([str(each.external_jobid) for each in active_jobs])
        for info in active_jobs:
            if not (self.wait and (record := ended.get(str(info.external_jobid)))):
                yield info
                continue
            for setback in reports.setbacks(record):
                self.logger.info(f"Job {info.job.jobid}: {setback}")
            if reports.has_succeeded(record):
                self.report_job_success(info)
            else:
                self.logger.error(reports.failure(record, self._run.log_of(record.id)))
                self.report_job_error(info)

    async def sleep(self) -> None:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Cancel all the run's jobs, since `active_jobs` lacks those being checked or submitted."""
        self.wait = False
        with _as_workflow_error():
            self._run.cancel()
