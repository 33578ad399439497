"""Keeps secrets out of a stream that arrives in pieces. The supervisor imports this module."""

import json
import os
import re
from collections.abc import Iterable, Mapping

MASK = b"***"
# Hiding anything shorter would garble the log, and give the secret away by where it did.
_SHORTEST_MASKED = 4
_SHORTEST_LIKELY = 8
_NAME_OF_A_SECRET = re.compile(
    r"(^|_)(PAT|PASS|PWD|AUTH|AUTHORIZATION|KEY)(_|$)|TOKEN(?!IZER|S)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY",
    re.IGNORECASE,
)


def _maskable(secrets: Iterable[str]) -> list[str]:
    return [each for each in secrets if len(each) >= _SHORTEST_MASKED]


def is_named_like_a_secret(variable: str) -> bool:
    return bool(_NAME_OF_A_SECRET.search(variable))


def likely_secrets(env: Mapping[str, str]) -> list[str]:
    """Pick out the values whose variables are named like secrets. A path is not itself a secret."""
    named = (value for name, value in env.items() if is_named_like_a_secret(name))
    return [value for value in named if len(value) >= _SHORTEST_LIKELY and not value.startswith("/")]


def shows_any(secrets: Iterable[str], document: bytes) -> bool:
    """Whether a document holds any of the secrets, as it is or as JSON writes it."""
    return any(
        os.fsencode(form) in document
        for secret in _maskable(secrets)
        for form in (secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    )


def masked_in(secrets: Iterable[str], text: str) -> str:
    redactor = Redactor(secrets)
    return os.fsdecode(redactor.feed(os.fsencode(text)) + redactor.feed(b""))


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(map(os.fsencode, _maskable(secrets)), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if self._secrets else None
        self._held = b""

    def feed(self, piece: bytes) -> bytes:
        """Mask a piece, holding back an end that may start a secret. An empty piece releases that."""
        if not self._pattern:
            return piece
        data = self._held + piece
        cut = self._start_of_partial(data) if piece else len(data)
        for whole in self._pattern.finditer(data):
            if whole.start() < cut < whole.end():
                cut = whole.end()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def _start_of_partial(self, data: bytes) -> int:
        for start in range(max(len(data) - len(self._secrets[0]) + 1, 0), len(data)):
            if any(len(each) > len(data) - start and each.startswith(data[start:]) for each in self._secrets):
                return start
        return len(data)
