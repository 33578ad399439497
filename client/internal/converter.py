"""How our values and failures are written into Temporal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from temporalio import workflow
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

from mulligan.client.internal.codec import CODEC_VARIABLE, named_codec
from mulligan.engine import names
from mulligan.engine.errors import CodecError


class _Failures(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        """Where in our code a job was declared failed says nothing of the job, and would fill its page."""
        super().to_failure(exception, payload_converter, failure)
        if isinstance(exception, ApplicationError) and exception.non_retryable:
            failure.stack_trace = ""


class _EncodedFailures(_Failures):
    """A failure's message holds the job's error line, so it goes through the codec too."""

    def __init__(self) -> None:
        super().__init__(encode_common_attributes=True)


# The SDK makes a converter for each workflow, and each would build its own validators.
_SHARED = PydanticPayloadConverter()


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_SHARED.converters.values())

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        """A job's input has no type hint. If it is not JSON, the SDK would try it again for ever."""
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError) as error:
            if isinstance(error, KeyError) and not workflow.in_workflow():
                raise CodecError(
                    f"Temporal holds a payload that this process cannot read ({error.args[0]}). "
                    f"Set {CODEC_VARIABLE} to the pool's codec."
                ) from None
            if type_hints:
                raise
            message = (
                "Invalid job: its input is not plain JSON. "
                f"If a codec encodes it, give the control workers and nodes that codec, in {CODEC_VARIABLE}."
            )
            raise ApplicationError(message, type=names.INVALID_JOB_ERROR, non_retryable=True) from None


CONVERTER = DataConverter(payload_converter_class=_Payloads, failure_converter_class=_Failures)


def converter_with_codec() -> DataConverter:
    """With the codec that this process was given, if any."""
    codec = named_codec()
    return (
        replace(CONVERTER, payload_codec=codec, failure_converter_class=_EncodedFailures)
        if codec
        else CONVERTER
    )
