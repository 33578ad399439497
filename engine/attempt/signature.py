"""Proof that a job was submitted by someone who holds a key. Stored jobs depend on every byte of this."""

import hashlib
import hmac
import json
import re
from typing import Protocol, TypeVar

from mulligan.engine import names
from mulligan.engine.attempt.inside import InsideQuery
from mulligan.engine.attempt.keys import Person, PersonKey, PoolKey, derived, secret_with, secret_with_nodes
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.attempt.node_queries import LogRequest, NodeQuery
from mulligan.engine.attempt.tokens import is_token, signer_of, token_of, verified_payload
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import JobSpec

# Mulligan itself sets these, and they have no say in what runs.
_UNSIGNED = {"priority", "job_set_id", "states_cpu", "states_memory", "states_name"}

Q = TypeVar("Q", bound=NodeQuery)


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


def sign(key: PoolKey, job_id: str, envelope: Submitted) -> str:
    claim = _claim(envelope.pool, job_id, envelope.spec, envelope.caller)
    if isinstance(key, PersonKey):
        return token_of(
            key, {"pool": envelope.pool, "id": job_id, "digest": hashlib.sha256(claim).hexdigest()}
        )
    return f"{_mac(key, claim)}:{job_id}"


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


def identity_of(request: AttemptRequest) -> str:
    """Return a digest of what was submitted and by whom, which all requests for one job have in common."""
    signer = str(signer_of(request.signature) or "")
    return _mac(signer.encode(), _claim(request.pool, "", request.spec, request.caller))


def lineage_of(request: AttemptRequest) -> str:
    """Return `identity_of` a job, less the inputs that `retry` may send anew."""
    return identity_of(
        request.but(spec=request.spec.but(inputs_digest=None, fingerprint=None, has_new_inputs=False))
    )


def is_signed_by(key: PoolKey, job_id: str, envelope: Submitted, signature: str) -> bool:
    """Whether `sign` gave this signature with this key, to the job or to all runs of its schedule."""
    starts = [job_id[: found.start()] + names.ANY_RUN for found in re.finditer("-", job_id)]
    return any(
        hmac.compare_digest(sign(key, each, envelope).encode(), signature.encode(errors="replace"))
        for each in (job_id, *starts)
    )


def is_authentic(request: AttemptRequest, key: bytes, fingerprints: frozenset[str]) -> bool:
    """Whether the job was signed with the shared key, or by the person that its signature names."""
    if (job_id := _submitted_id(request)) is None:
        return False
    if not request.signature:
        return _mac(b"", _claim(request.pool, job_id, request.spec, request.caller)) in fingerprints
    if is_token(request.signature):
        return _is_vouched_by(verified_payload(request.signature, key), request, job_id)
    mac, _, signed_id = request.signature.partition(":")
    claim = _claim(request.pool, signed_id, request.spec, request.caller)
    return _covers(signed_id, job_id) and _matches(mac, key, claim)


def _covers(signed_id: str, job_id: str) -> bool:
    return signed_id == job_id or (signed_id.endswith(names.ANY_RUN) and job_id.startswith(signed_id[:-1]))


def _is_vouched_by(payload: dict[str, object], request: AttemptRequest, job_id: str) -> bool:
    signed_id = payload.get("id")
    if not (
        payload.get("pool") == request.pool and isinstance(signed_id, str) and _covers(signed_id, job_id)
    ):
        return False
    claim = _claim(request.pool, signed_id, request.spec, request.caller)
    if "spec" not in payload:
        return payload.get("digest") == hashlib.sha256(claim).hexdigest()
    # Another language signs the spec as it wrote it. The pool's defaults have since set these two.
    try:
        written = from_fields(JobSpec, payload["spec"]).but(
            keep_running_offline=request.spec.keep_running_offline, preemptible=request.spec.preemptible
        )
    except InputError:
        return False
    return claim == _claim(request.pool, signed_id, written, None)


def _asking(query: NodeQuery) -> bytes:
    """Return what a query's signature covers. Whoever repeats the query gets an answer that is sealed."""
    if isinstance(query, InsideQuery):
        asked = ["inside", query.pool, query.id.model_dump(mode="json"), query.purpose, query.nonce]
        return json.dumps(asked, sort_keys=True).encode()
    if not isinstance(query, LogRequest):
        return json.dumps(["checkup", query.pool]).encode()
    purpose = "discard" if query.discards_stream else "sealed log"
    return json.dumps([purpose, query.pool, query.id.model_dump(mode="json")], sort_keys=True).encode()


def signed_query(key: PoolKey | None, query: Q) -> Q:
    if not key:
        return query
    asker = str(key.person) if isinstance(key, PersonKey) else None
    return query.but(signature=_mac(secret_with_nodes(key), _asking(query)), asker=asker)


def secret_of_asker(query: NodeQuery, key: bytes) -> bytes | None:
    """Return the secret that a node has with the signer of a query, or None if the signature is wrong."""
    secret = secret_with(Person.parse(query.asker), key)
    return secret if secret and _matches(query.signature or "", secret, _asking(query)) else None


def result_key(secret: bytes, pool: str, job_id: str) -> bytes:
    """Derive the key with which a job signs its result."""
    return derived(secret, "result", pool, job_id)
