"""What `mulligan doctor` asks of a node, and the node's answer."""

from typing import Literal

from mulligan.engine.model import Model

KeyState = Literal["same", "other", "not-required"]


class CheckupRequest(Model):
    pool: str
    node: str
    agent: str
    signature: str | None


class NodeFacts(Model):
    version: str
    # When it took the call, by its own clock.
    called_at: float
    # When the server gave it the call, by the server's.
    given_at: float
    enforcement: str
    key: KeyState
    store_error: str | None
