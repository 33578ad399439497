"""Sets a team's Temporal worker up for `run_job`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultPayloadConverter
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import Interceptor, WorkerConfig, WorkflowInterceptorClassInput, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from mulligan.activities.tasks import logging_failures
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import page_of_records
from mulligan.client.internal.pool.client import PoolClient, pool_name, pool_of_activity
from mulligan.client.internal.pool.converter import CODEC_VARIABLE, named_codec
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine import names
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.errors import CodecError, InputError, MulliganError
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin
from mulligan.workflows.child_job import PLUGIN_MARK

log = logging.getLogger("mulligan.client")


def _converter(theirs: DataConverter | None) -> DataConverter:
    """Keep a team's own converter, and replace the default, which cannot carry a record that they return."""
    theirs = theirs or DataConverter.default
    is_default = theirs.payload_converter_class is DefaultPayloadConverter
    return replace(theirs, payload_converter_class=PydanticPayloadConverter) if is_default else theirs


def _runner(theirs: WorkflowRunner | None) -> WorkflowRunner:
    theirs = theirs or SandboxedWorkflowRunner()
    if not isinstance(theirs, SandboxedWorkflowRunner):
        return theirs
    return replace(theirs, restrictions=theirs.restrictions.with_passthrough_modules("mulligan"))


@contextmanager
def _ending_on_bad_input() -> Iterator[None]:
    """Make bad input fail the activity for good. Any other error makes Temporal try it again."""
    try:
        yield
    except InputError as error:
        raise ApplicationError(
            str(error), type=names.INPUT_ERROR, non_retryable=True, category=ApplicationErrorCategory.BENIGN
        ) from None


class _Mark(Interceptor):
    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[PLUGIN_MARK] = bool


class MulliganPlugin(SimplePlugin):
    """The plugin for `run_job`. Give it to a worker, a replayer, or a client for all of its workers."""

    def __init__(self, *, pool: str | None = None) -> None:
        self._pool = pool_name(pool)
        self._served: set[str] = set()
        super().__init__(
            "mulligan",
            data_converter=_converter,
            interceptors=[_Mark()],
            workflow_runner=_runner,
            workflow_failure_exception_types=[MulliganError],
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        config, theirs = super().configure_worker(config), list(config.get("activities") or ())
        if config.get("workflows") and not any(
            isinstance(getattr(each, "__self__", None), MulliganPlugin) for each in theirs
        ):
            config["activities"] = [*theirs, self._prepare_job, self._read_record, self._read_results]
            if not theirs:
                # The worker would otherwise take the tasks of the team's activity workers, and fail them.
                config["no_remote_activities"] = True
        return config

    @activity.defn(name=names.PREPARE_JOB_ACTIVITY)
    async def _prepare_job(self, request: dict[str, Any]) -> list[Any]:
        with _ending_on_bad_input():
            return await self._prepared(request)

    async def _pool_for(self, asked: str | None) -> PoolClient:
        pool = pool_of_activity(pool_name(asked or self._pool))
        if pool.name not in self._served:
            self._served.add(pool.name)
            # Temporal's test server cannot say.
            with logging_failures("Could not look for a control worker", RPCError, level=logging.INFO):
                if not await pool.has_worker():
                    log.warning("Pool %s has no control worker, so its jobs will wait for one.", pool.name)
        return pool

    async def _prepared(self, request: dict[str, Any]) -> list[Any]:
        if named_codec() and not activity.client().data_converter.payload_codec:
            raise CodecError(f"{CODEC_VARIABLE} is set, but this worker's Temporal client has no codec.")
        pool = await self._pool_for(request["pool"])
        workflow_id = str(activity.info().workflow_id)
        spec = JobSpec.model_validate(request["spec"])
        bundle = Bundle(jobs=[(spec.but(job_set_id=spec.job_set_id or as_name(workflow_id)), Origin())])
        [(job_id, envelope, *_)] = await self._submitter(pool).prepare(bundle, now=request["now"])
        by = as_name(f"{envelope.submitted_by}, in workflow {workflow_id}")
        return [job_id, envelope.but(submitted_by=by).as_input()]

    def _submitter(self, pool: PoolClient) -> Submitter:
        return Submitter(pool)

    @activity.defn(name=names.READ_RESULTS_ACTIVITY)
    async def _read_results(self, request: dict[str, Any]) -> dict[str, Any]:
        with _ending_on_bad_input():
            jobs = JobClient(pool_of_activity(self._pool))
            records, size = await page_of_records(jobs, request["id"], request["first"])
        return {
            "records": [each.model_dump(mode="json", exclude_none=True) for each in records],
            "size": size,
        }

    @activity.defn(name=names.READ_RECORD_ACTIVITY)
    async def _read_record(self, job_id: str) -> dict[str, Any]:
        with _ending_on_bad_input():
            return (await JobClient(pool_of_activity(self._pool)).record(job_id)).model_dump(mode="json")
