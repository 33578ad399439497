"""A team's payload codec. It only reverses and compresses, which is enough to hide text."""

import zlib

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec


class Scrambler(PayloadCodec):
    def __init__(self, key=b"first"):
        self._key = key

    async def encode(self, payloads):
        metadata = {"encoding": b"binary/scrambled", "key": self._key}
        return [
            Payload(metadata=metadata, data=zlib.compress(each.SerializeToString())[::-1])
            for each in payloads
        ]

    async def decode(self, payloads):
        return [
            self._decoded(each) if each.metadata["encoding"] == b"binary/scrambled" else each
            for each in payloads
        ]

    def _decoded(self, payload):
        if payload.metadata["key"] != self._key:
            raise ValueError("no such key")
        return Payload.FromString(zlib.decompress(payload.data[::-1]))


WRONG_KEY = Scrambler(b"second")
