"""A job's or an array's input. One that is wrong fails the workflow, where the SDK would retry its task."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from mulligan.activities.control.job import JobActivities
from mulligan.engine import names
from mulligan.engine.documents.pool_defaults import as_stated
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope, open_input
from mulligan.engine.job.payloads import size_problem
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin
from mulligan.workflows.common import UNTIL_DONE

# An input for signal handlers to work on, should one run before the workflow fails.
_PLACEHOLDER = Envelope(spec=JobSpec(command="invalid"))


def bounds_payloads() -> bool:
    """Whether this run bounds its payloads. Ask only where that changes a command: it leaves a marker."""
    return workflow.patched(names.BOUNDS_PAYLOADS_PATCH)


class InputValidation:
    def __init__(self, arguments: Sequence[object]) -> None:
        self._problem: str | None = None
        self._is_validated = False
        # Only our clients write `format`. They have applied the defaults, and may have signed the result.
        self._is_foreign = not any(isinstance(each, dict) and "format" in each for each in arguments)
        self._spec_with_defaults: dict[str, Any] | None = None
        try:
            self.envelope = open_input(arguments, workflow.info().workflow_type)
        except InputError as error:
            self.envelope, self._problem = _PLACEHOLDER, str(error)

    @property
    def lacks_defaults(self) -> bool:
        """Whether the workflow must continue as new before it starts anything.

        That puts the pool's defaults into its input, where `retry`, `logs` and `show` read the spec.
        """
        return self._spec_with_defaults is not None

    def next_input(self, envelope: Envelope) -> dict[str, Any]:
        fields = envelope.as_input()
        return fields | {"spec": self._spec_with_defaults or fields["spec"]}

    async def validate_input(self) -> str | None:
        """Check what our clients would have checked. Return the job's submitter, if that is news."""
        is_first, self._is_validated, starter = not self._is_validated, True, None
        is_new = is_first and not (self.envelope.progress or self.envelope.array_progress)
        if is_new and (problem := size_problem(self.envelope)) and bounds_payloads():
            self._problem = Origin(path=("spec",) if problem.path else ()).explain(problem)
        if is_first and not self._problem and self.envelope.is_unchecked:
            # Every stored history that comes here has this marker.
            workflow.deprecate_patch(names.VALIDATION_MARKER)
            found = await workflow.execute_local_activity_method(
                JobActivities.validate_input,
                args=[self.envelope, as_stated(self.envelope.spec) if self._is_foreign else None],
                start_to_close_timeout=timedelta(seconds=30),
                retry_policy=UNTIL_DONE,
                summary="check the input",
            )
            self._problem, starter, self._spec_with_defaults = found
        if self._problem:
            raise ApplicationError(
                f"Invalid job: {self._problem[:4000]}", type=names.INVALID_JOB_ERROR, non_retryable=True
            )
        return None if self.envelope.submitted_by else starter
