"""Proof that a job was submitted by someone who holds the key. Stored jobs depend on every byte of this."""

import hashlib
import hmac
import json
import re
from typing import Protocol

from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.spec.job import JobSpec

# Temporal makes the id of a schedule's run from the schedule's own, a dash and the time.
ANY_RUN = "-*"
# Mulligan itself sets these, and they have no say in what runs.
_UNSIGNED = {"priority", "job_set_id", "states_cpu", "states_memory", "states_name"}


class Submitted(Protocol):
    """The part of a workflow's input that a signature covers."""

    pool: str
    spec: JobSpec
    caller: str | None
    array: str | None


def _claim(pool: str, job_id: str, spec: JobSpec, caller: str | None) -> bytes:
    """Return the bytes that are signed. Defaults are left out, so a new field changes no earlier job's."""
    fields = spec.model_dump(mode="json", exclude_defaults=True, exclude=_UNSIGNED)
    return json.dumps(["job", pool, job_id, fields, caller], sort_keys=True).encode()


def _mac(key: bytes, claim: bytes) -> str:
    return hmac.new(key, claim, hashlib.sha256).hexdigest()


def _matches(mac: str, key: bytes, claim: bytes) -> bool:
    return hmac.compare_digest(mac.encode(errors="replace"), _mac(key, claim).encode())


def sign(key: bytes, job_id: str, envelope: Submitted) -> str:
    return f"{_mac(key, _claim(envelope.pool, job_id, envelope.spec, envelope.caller))}:{job_id}"


def fingerprint(job_id: str, envelope: Submitted) -> str:
    """Return a digest that identifies a job as it was submitted, and needs no key."""
    return _mac(b"", _claim(envelope.pool, envelope.array or job_id, envelope.spec, envelope.caller))


def _submitted_id(request: AttemptRequest) -> str | None:
    """Return the id that was signed: the job's or its array's. None if the request strays from its spec."""
    spec, index = request.spec, request.index
    if not (0 <= request.id.rank < spec.replicas and re.fullmatch(r"[\w.:%\[\]-]*", request.first_address)):
        return None
    if pack := request.pack:
        is_inside = (
            index is None and spec.pack and 0 <= pack.first <= pack.first + pack.count <= (spec.array or 0)
        )
        return request.id.job.rpartition(".")[0] if is_inside else None
    if index is None:
        return None if spec.array else request.id.job
    array = request.id.job.rpartition(".")[0]
    is_its_own = spec.index_ranges.position_of(index) is not None
    return array if is_its_own and names.index_id(array, index) == request.id.job else None


def is_authorized(request: AttemptRequest, key: bytes, fingerprints: frozenset[str]) -> bool:
    if (job_id := _submitted_id(request)) is None:
        return False
    if not request.signature:
        return _mac(b"", _claim(request.pool, job_id, request.spec, request.caller)) in fingerprints
    mac, _, signed_id = request.signature.partition(":")
    covers = signed_id == job_id or (signed_id.endswith(ANY_RUN) and job_id.startswith(signed_id[:-1]))
    return covers and _matches(mac, key, _claim(request.pool, signed_id, request.spec, request.caller))


def _reading(pool: str, attempt: AttemptId) -> bytes:
    return json.dumps(["log", pool, attempt.model_dump(mode="json")], sort_keys=True).encode()


def sign_reading(key: bytes, pool: str, attempt: AttemptId) -> str:
    return _mac(key, _reading(pool, attempt))


def may_read(signature: str | None, key: bytes, pool: str, attempt: AttemptId) -> bool:
    return _matches(signature or "", key, _reading(pool, attempt))


def sign_checkup(key: bytes, pool: str) -> str:
    """Sign a checkup, so that a node can say whether it has the same key. The signature allows nothing."""
    return _mac(key, json.dumps(["checkup", pool]).encode())


def result_key(key: bytes, pool: str, job_id: str) -> bytes:
    """Derive the key with which a job signs its result. It reveals neither `key` nor another job's."""
    return bytes.fromhex(_mac(key, json.dumps(["result", pool, job_id]).encode()))
