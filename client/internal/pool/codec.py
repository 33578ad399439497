"""The team's payload codec, which `MULLIGAN_CODEC` names."""

import os
import pkgutil
from collections.abc import Sequence
from functools import cache

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec, SerializationContext, WithSerializationContext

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
