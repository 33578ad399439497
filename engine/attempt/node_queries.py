"""What a client may ask of a node, and the answers."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import Model

KeyState = Literal["same", "other", "not-required"]
ImageSupport = Literal["apptainer", "ignored", "none", "apptainer-gone"]
LONGEST_WAIT = 10.0
PICK_UP_SECONDS, ANSWER_SECONDS = 5, 25
MOST_USES_ASKED = 256


class NodeQuery(Model):
    format: Literal[1] = 1
    pool: str
    node: str
    # The agent that last served the node.
    agent: str = ""
    signature: str | None = None
    # The person who signed it, or None for the shared key.
    asker: str | None = None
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
    # The public key with which people seal their variables, if the node runs people's jobs.
    nodes_key: str | None = None
    # Why the node would refuse the jobs of the person who asked.
    refusal: str | None = None
    # What a machine does with a job's image. None for a cluster.
    images: ImageSupport | None = None


class LogRequest(NodeQuery):
    id: AttemptId
    offset: int = 0
    # Reads the attempt's stream, which has all of its standard output, in place of its log.
    of_stream: bool = False
    # Lets the node pass over a long stretch of the stream's standard output.
    skips_stdout: bool = False
    # Lets the node pass over all but about so many bytes at the end.
    last_bytes: int | None = None
    # Removes the stream, and reads nothing.
    discards_stream: bool = False
    # Reads the attempt's `KeptUse` in place of its log. There is no data if none was kept.
    of_use: bool = False
    # Reads the `CurrentUses` of these attempts, and nothing of `id`.
    uses_of: Annotated[tuple[AttemptId, ...], Field(max_length=MOST_USES_ASKED)] = ()


class LogChunk(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    found: bool
    data: bytes
    switches: list[int]
    # The bytes that were passed over, in place of data.
    skipped: int = 0
    # The size of a stream that has ended, if nothing is missing from it.
    sealed_size: int | None = None
    is_encrypted: bool = False
