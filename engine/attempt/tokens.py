"""Signatures as JSON Web Signatures (RFC 7515) in compact form, which any language can write."""

import hashlib
import hmac
import json
import re
from typing import Any

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey
from pydantic_core import from_json

from mulligan.engine.attempt.keys import Person, PersonKey, from_base64, to_base64

_TOKEN = re.compile(r"[\w-]{1,1000}\.[\w-]+\.[\w-]{43,86}", re.ASCII)


def is_token(signature: str | None) -> bool:
    return bool(signature and _TOKEN.fullmatch(signature))


def token_of(key: PersonKey, payload: dict[str, str]) -> str:
    header = {"alg": "EdDSA", "kid": str(key.person)}
    signed = ".".join(
        to_base64(json.dumps(part, separators=(",", ":")).encode()) for part in (header, payload)
    )
    return f"{signed}.{to_base64(SigningKey(key.seed).sign(signed.encode()).signature)}"


def _object_in(part: str) -> dict[str, Any]:
    try:
        found = from_json(from_base64(part))
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def signer_of(signature: str | None) -> Person | None:
    """Return the person that a signature names, unchecked. The shared key names nobody."""
    header = _object_in(str(signature).partition(".")[0]) if is_token(signature) else {}
    return Person.parse(header.get("kid"))


def verified_payload(token: str, shared_key: bytes) -> dict[str, Any]:
    """Return what the named person has signed, or else the shared key. It is empty if they have not.

    The header's `alg` has no say: the kind of key decides.
    """
    signed, _, proof = token.rpartition(".")
    try:
        if person := signer_of(token):
            VerifyKey(from_base64(person.public_key)).verify(signed.encode(), from_base64(proof))
        elif not hmac.compare_digest(
            from_base64(proof), hmac.digest(shared_key, signed.encode(), hashlib.sha256)
        ):
            return {}
    except (CryptoError, ValueError):
        return {}
    return _object_in(signed.partition(".")[2])
