"""Seals a job's variables and its logs, so that Temporal carries them unread. Stored jobs depend on this."""

import copy
import json
import zlib

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from mulligan.engine.attempt.inside import Inside, InsideAnswer, InsideQuery
from mulligan.engine.attempt.keys import derived, from_base64, to_base64
from mulligan.engine.attempt.node_queries import LogChunk
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.pod import Json, containers_of, tables

NONCE_BYTES = SecretBox.NONCE_SIZE
_MOST_OPENED_BYTES = 4 << 20


def _pod_variables(pod: Json | None) -> list[Json]:
    return [
        each for container in containers_of(pod or {}) for each in tables(container, "env") if "value" in each
    ]


def _with_values(spec: JobSpec, values: list[str]) -> JobSpec:
    """Give the job's variables these values, in the order of their names, and then its pod's."""
    pod = copy.deepcopy(spec.pod)
    for variable, value in zip(_pod_variables(pod), values[len(spec.env) :], strict=True):
        variable["value"] = value
    by_name = dict(zip(sorted(spec.env), values[: len(spec.env)], strict=True))
    return spec.but(env={name: by_name[name] for name in spec.env}, pod=pod)


def with_sealed_variables(spec: JobSpec, secret: bytes, nonce: bytes) -> JobSpec:
    """Move the variables' values into `sealed`. Their names stay readable."""
    values = [*map(spec.env.get, sorted(spec.env)), *(each["value"] for each in _pod_variables(spec.pod))]
    if not values:
        return spec.but(sealed=None)
    packed = zlib.compress(json.dumps(values, ensure_ascii=False).encode())
    sealed = SecretBox(derived(secret, "variables")).encrypt(packed, nonce)
    return _with_values(spec, [""] * len(values)).but(sealed=to_base64(sealed))


def with_opened_variables(spec: JobSpec, secret: bytes | None) -> JobSpec | None:
    """Return the job with its values back in place, or None if it was sealed with another secret."""
    if not spec.sealed:
        return spec
    if not secret:
        return None
    try:
        packed = SecretBox(derived(secret, "variables")).decrypt(from_base64(spec.sealed))
        values = json.loads(zlib.decompressobj().decompress(packed, _MOST_OPENED_BYTES))
        return _with_values(spec, values).but(sealed=None)
    except (CryptoError, ValueError, TypeError, zlib.error):
        return None


def sealed_chunk(chunk: LogChunk, secret: bytes, nonce: bytes) -> LogChunk:
    data = SecretBox(derived(secret, "logs")).encrypt(chunk.data, nonce)
    return chunk.but(data=bytes(data), is_encrypted=True)


def opened_chunk(chunk: LogChunk, secret: bytes | None) -> LogChunk | None:
    if not chunk.is_encrypted:
        return chunk
    try:
        return chunk.but(
            data=SecretBox(derived(secret or b"", "logs")).decrypt(chunk.data), is_encrypted=False
        )
    except CryptoError:
        return None


def sealed_answer(answer: InsideAnswer, secret: bytes, query: InsideQuery, nonce: bytes) -> InsideAnswer:
    data = SecretBox(derived(secret, "inside", query.nonce)).encrypt(answer.data, nonce)
    return InsideAnswer(data=bytes(data), is_encrypted=True)


def opened_answer(answer: InsideAnswer, secret: bytes | None, query: InsideQuery) -> Inside | None:
    """Open an answer. With a key only a sealed one counts, since it says what to run on which host."""
    if not secret:
        return None if answer.is_encrypted else Inside.model_validate_json(answer.data)
    try:
        data = SecretBox(derived(secret, "inside", query.nonce)).decrypt(answer.data)
    except (CryptoError, ValueError):
        return None
    return Inside.model_validate_json(data)
