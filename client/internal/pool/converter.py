"""How our values and failures are written into Temporal, through the codec that `MULLIGAN_CODEC` names."""

import os
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.exceptions import ApplicationError

from mulligan.engine import names
from mulligan.engine.errors import CodecError
from mulligan.engine.words import shortened

CODEC_VARIABLE = "MULLIGAN_CODEC"


class _NamedCodec(PayloadCodec, WithSerializationContext):
    """A codec whose errors say whose fault they are. The SDK would word a wrong key as the cipher does."""

    def __init__(self, name: str, codec: PayloadCodec) -> None:
        self._name, self._codec = name, codec

    def with_context(self, context: SerializationContext) -> "_NamedCodec":
        if isinstance(self._codec, WithSerializationContext):
            return _NamedCodec(self._name, self._codec.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._codec.encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return await self._codec.decode(payloads)
        except Exception as error:
            raise CodecError(
                f"the codec {self._name} cannot decode what Temporal holds ({shortened(repr(error), 200)}). "
                "Check that it has the pool's key."
            ) from None


def named_codec() -> PayloadCodec | None:
    name = os.environ.get(CODEC_VARIABLE)
    return _load(name) if name else None


@cache
def _load(name: str) -> PayloadCodec:
    try:
        found = pkgutil.resolve_name(name)
        codec = found() if callable(found) else found
    except Exception as error:
        raise CodecError(
            f"{CODEC_VARIABLE}: cannot load {name} ({shortened(repr(error), 200)}). "
            "Give MODULE:NAME, of a module that is installed or on PYTHONPATH."
        ) from None
    if not isinstance(codec, PayloadCodec):
        raise CodecError(f"{CODEC_VARIABLE}: {name} gives a {type(codec).__name__}, not a PayloadCodec.")
    return _NamedCodec(name, codec)


class _Failures(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        """Drop the stack trace of a job's failure, which says nothing of the job and would fill its page."""
        super().to_failure(exception, payload_converter, failure)
        if isinstance(exception, ApplicationError) and exception.non_retryable:
            failure.stack_trace = ""


class _EncodedFailures(_Failures):
    """A converter that sends a failure's message through the codec too, as it holds the job's error line."""

    def __init__(self) -> None:
        super().__init__(encode_common_attributes=True)

    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        """Keep "still loading" in plain text, since only a query's plain message reaches its caller."""
        super().to_failure(exception, payload_converter, failure)
        if str(exception) == names.STILL_LOADING_ERROR:
            failure.message = names.STILL_LOADING_ERROR


class _UnreadableError(ApplicationError, CodecError):
    """An unreadable payload: it fails a job, and is bad input to a client. A converter cannot tell which."""

    def __init__(self, message: str) -> None:
        super().__init__(message, type=names.INVALID_JOB_ERROR, non_retryable=True)

    def __str__(self) -> str:
        return self.message


# The SDK makes a converter for each workflow, and each would build its own validators.
_SHARED = PydanticPayloadConverter()


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_SHARED.converters.values())

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        """Decode payloads. Fail a job's untyped input if it is not JSON, or the SDK would retry for ever."""
        try:
            return super().from_payloads(payloads, type_hints)
        except KeyError as error:
            message = (
                f"Temporal holds a payload that Mulligan cannot read ({error.args[0]}). Set "
                f"{CODEC_VARIABLE} to one codec for the control workers, the nodes and all who submit."
            )
            raise (CodecError if type_hints else _UnreadableError)(message) from None
        except (RuntimeError, ValueError):
            if type_hints:
                raise
            message = "Invalid job: its input is not plain JSON."
            raise ApplicationError(message, type=names.INVALID_JOB_ERROR, non_retryable=True) from None


CONVERTER = DataConverter(payload_converter_class=_Payloads, failure_converter_class=_Failures)


def converter_with_codec() -> DataConverter:
    """Return our converter, with the codec that this process was given, if any."""
    codec = named_codec()
    return (
        replace(CONVERTER, payload_codec=codec, failure_converter_class=_EncodedFailures)
        if codec
        else CONVERTER
    )
