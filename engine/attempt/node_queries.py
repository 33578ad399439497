"""What a client may ask of a node, and the answers."""

from typing import Literal

from pydantic import ConfigDict

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import Model

KeyState = Literal["same", "other", "not-required"]
LONGEST_WAIT = 10.0


class NodeQuery(Model):
    format: Literal[1] = 1
    pool: str
    node: str
    # The agent that last served the node.
    agent: str = ""
    signature: str | None = None
    # How long the node may hold its answer back, for news to come.
    wait: float = 0


class NodeFacts(Model):
    version: str
    # When the node took the call, by its own clock.
    called_at: float
    # When the server gave it the call, by the server's.
    given_at: float
    enforcement: str
    key: KeyState
    store_error: str | None


class LogRequest(NodeQuery):
    id: AttemptId
    offset: int = 0


class LogChunk(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    found: bool
    data: bytes
    switches: list[int]
