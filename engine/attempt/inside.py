"""What a client may ask about the inside of a running attempt, and the answers."""

from typing import Literal

from pydantic import ConfigDict

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_queries import NodeQuery
from mulligan.engine.model import Model, Number

# `terminal` is for an interactive job, whose own command waits for its caller.
Purpose = Literal["processes", "shell", "terminal"]


class InsideQuery(NodeQuery):
    id: AttemptId
    purpose: Purpose
    # The answer is sealed for this alone, so an earlier one cannot pass for it.
    nonce: str


class Process(Model):
    """A row of `ps --json`."""

    pid: int
    parent_pid: int
    state: str
    cpu_percent: Number | None = None
    cpu_seconds: Number
    memory_bytes: int
    elapsed_seconds: Number
    command: str


class Door(Model):
    """A socket on the node at which a supervisor waits for one caller, and how to get there."""

    socket: str
    # The supervisor's account, by which a caller knows that the socket is still its.
    uid: int
    password: str
    host: str
    python: str
    slurm_job: str | None = None


class PodPlace(Model):
    namespace: str
    name: str
    container: str
    secret_variables: tuple[str, ...] = ()


class Inside(Model):
    # With `starting` and `paused` it is worth asking again. `older` is an earlier release's supervisor.
    state: Literal["running", "starting", "paused", "ended", "older"]
    processes: tuple[Process, ...] = ()
    # The number of the smallest processes, which did not fit the answer.
    left_out: int = 0
    door: Door | None = None
    pod: PodPlace | None = None


class InsideAnswer(Model):
    """An `Inside` as JSON, on its way through Temporal."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    data: bytes
    is_encrypted: bool = False


def objection(query: InsideQuery, *, owner: str | None, asker: str | None, is_operator: bool) -> str | None:
    """Say why a node refuses a query. `owner` and `asker` are the accounts of people with their own keys."""
    if owner == asker:
        return None
    if query.purpose != "processes":
        return f"lets only whoever sent {query.id.job} enter it, with the key that they sent it with"
    if is_operator:
        return None
    return f"shows the processes of {query.id.job} only to whoever sent it, and to operators"
