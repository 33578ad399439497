"""What Snakemake calls."""

import re
import shlex
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from logging import Logger

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.logging import LoggerExecutorInterface
from snakemake_interface_executor_plugins.settings import SharedFSUsage
from snakemake_interface_executor_plugins.workflow import WorkflowExecutorInterface

from mulligan.engine.errors import MulliganError

_FLAGS = {"queue": "--mulligan-queue", "retryPolicy": "--mulligan-retry-policy"}
_SHORTEST_PAUSE = 0.2
# A job's end is noticed within this part of the time for which nothing had happened.
_PAUSE_PER_QUIET_SECOND = 0.05
_PAUSE_PER_BUSY_SECOND = 4


@contextmanager
def _as_workflow_error() -> Iterator[None]:
    try:
        yield
    except MulliganError as error:
        message = re.sub(r"jobs\[\d+\]\.(queue|retryPolicy)", lambda field: _FLAGS[field[1]], str(error))
        raise WorkflowError(f"Mulligan: {message}") from None


class SnakemakeExecutor(RemoteExecutor):
    logger: Logger  # type: ignore[assignment]

    def __init__(self, workflow: WorkflowExecutorInterface, logger: LoggerExecutorInterface) -> None:
        # The thread that checks jobs needs these, and starts before `__post_init__`.
        self._woken = threading.Event()
        self._changed_at = self._check_seconds = 0.0
        super().__init__(workflow, logger)

    def __post_init__(self) -> None:
        from snakemake_executor_plugin_mulligan.pipeline_run import PipelineRun
        from snakemake_executor_plugin_mulligan.rule_jobs import RuleJobs

        if not {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES} <= set(
            self.workflow.storage_settings.shared_fs_usage
        ):
            raise WorkflowError("Mulligan: --shared-fs-usage: every node must mount the pipeline's folder.")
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
        self._changed_at = time.monotonic()
        self._woken.set()

    # The interface declares a plain generator, and iterates it as an asynchronous one.
    async def check_active_jobs(  # type: ignore[override]
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        from snakemake_executor_plugin_mulligan import reports

        started = time.monotonic()
        ended = self._run.ended_among([str(each.external_jobid) for each in active_jobs])
        self._check_seconds = 0 if ended else time.monotonic() - started
        for info in active_jobs:
            if not (self.wait and (record := ended.get(str(info.external_jobid)))):
                yield info
                continue
            self._changed_at = time.monotonic()
            for setback in reports.setbacks(record):
                self.logger.info(f"Job {info.job.jobid}: {setback}")
            if reports.has_succeeded(record):
                self.report_job_success(info)
            else:
                self.logger.error(reports.failure(record, self._run.log_of(record.id)))
                self.report_job_error(info)

    async def sleep(self) -> None:
        quiet = time.monotonic() - self._changed_at
        pause = max(quiet * _PAUSE_PER_QUIET_SECOND, self._check_seconds * _PAUSE_PER_BUSY_SECOND)
        longest = self.workflow.remote_execution_settings.seconds_between_status_checks
        time.sleep(_SHORTEST_PAUSE)
        self._woken.wait(min(pause, longest) - _SHORTEST_PAUSE)
        self._woken.clear()

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """`active_jobs` lacks those that are being checked or submitted."""
        self.wait = False
        with _as_workflow_error():
            self._run.cancel()

    def shutdown(self) -> None:
        self.wait = False
        self._woken.set()
        super().shutdown()  # type: ignore[no-untyped-call]
