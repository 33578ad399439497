"""A pool's keys: the one that its nodes and operators share, and each person's own."""

import base64
import hashlib
import hmac
import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from nacl.signing import SigningKey, VerifyKey

ACCOUNT = r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}"
PUBLIC_KEY = r"[A-Za-z0-9_-]{43}"
# The label of the nodes that run each person's jobs as that person.
PEOPLE_LABEL = "mulligan/people"


def to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


class Person(NamedTuple):
    """An account, and the public Ed25519 key that claims it. Only a node can say whether the claim holds."""

    account: str
    public_key: str

    @classmethod
    def parse(cls, text: object) -> Self | None:
        found = isinstance(text, str) and re.fullmatch(f"({ACCOUNT}):({PUBLIC_KEY})", text)
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"{self.account}:{self.public_key}"


@dataclass(frozen=True)
class PersonKey:
    account: str
    seed: bytes = field(repr=False)
    # The public key of the pool's nodes, once it is known.
    nodes_key: str | None = None

    @property
    def person(self) -> Person:
        return Person(self.account, to_base64(bytes(SigningKey(self.seed).verify_key)))


# The shared key is the bytes of its file.
PoolKey = bytes | PersonKey


def derived(secret: bytes, *purpose: str) -> bytes:
    """Derive a key that reveals neither `secret` nor the key for another purpose."""
    return hmac.digest(secret, json.dumps(purpose).encode(), hashlib.sha256)


def nodes_key_of(shared_key: bytes) -> str:
    return to_base64(bytes(PrivateKey(derived(shared_key, "nodes")).public_key))


def secret_with_nodes(key: PoolKey) -> bytes:
    """Return what only the holder of this key and the nodes can compute."""
    if isinstance(key, bytes):
        return key
    assert key.nodes_key
    own = SigningKey(key.seed).to_curve25519_private_key()
    return Box(own, PublicKey(from_base64(key.nodes_key))).shared_key()


def secret_with(person: Person | None, shared_key: bytes) -> bytes | None:
    """Return a node's side of `secret_with_nodes`, or None if the person's key is no key at all."""
    if not person:
        return shared_key
    try:
        theirs = VerifyKey(from_base64(person.public_key)).to_curve25519_public_key()
        return Box(PrivateKey(derived(shared_key, "nodes")), theirs).shared_key()
    except CryptoError:
        return None
