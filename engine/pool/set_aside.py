"""Input that made an earlier run of the pool fail, and that the pool now refuses unread."""

import hashlib
from typing import Any

from mulligan.engine.pool.messages import Message

MOST_SET_ASIDE = 200
# What differs between two jobs or two messages that would fail alike.
_INCIDENTAL: dict[str, Any] = {
    **dict.fromkeys(("job", "sequence", "attempt", "report", "age", "slept", "is_awaited", "agent"), True),
    "failed": {"job", "attempt"},
}


def fingerprint_of(message: Message) -> str:
    """Hash a message. Every index of an array gets the same hash, so that one failure is enough."""
    return hashlib.blake2s(message.model_dump_json(exclude=_INCIDENTAL).encode(), digest_size=12).hexdigest()
