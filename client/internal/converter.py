"""How our values and failures are written into Temporal."""

from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverter,
    PayloadConverter,
)
from temporalio.exceptions import ApplicationError

from mulligan.engine import names


class _Failures(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        """Where in our code a job was declared failed says nothing of the job, and would fill its page."""
        super().to_failure(exception, payload_converter, failure)
        if isinstance(exception, ApplicationError) and exception.non_retryable:
            failure.stack_trace = ""


# The SDK makes a converter for each workflow, and each would build its own validators.
_SHARED = PydanticPayloadConverter()


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_SHARED.converters.values())

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        """A job's input has no type hint. If it is not JSON, the SDK would try it again for ever."""
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError):
            if type_hints:
                raise
            message = (
                "Invalid job: its input is not plain JSON. "
                "If a codec encodes it, exempt Mulligan's workflows."
            )
            raise ApplicationError(message, type=names.INVALID_JOB_ERROR, non_retryable=True) from None


CONVERTER = DataConverter(payload_converter_class=_Payloads, failure_converter_class=_Failures)
