"""What a node's operator allows. None of it enters Temporal."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from mulligan.activities.node.cleanup_defaults import KEEP_LOGS, KEEP_SCRATCH
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.signature import is_authorized, may_read
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.model import Model
from mulligan.engine.pods.manifest import SecretKey
from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.job import SECRET_LABEL
from mulligan.engine.spec.node import NodeSpec

_MOST_SECRET_BYTES = 64 << 10


class RefusalError(Exception):
    """Why the node will not run a job, now or later."""


class Secret(Model):
    file: str | None = None
    value: str = ""
    # The secret's place in the cluster, for pods. The agent never sees its value.
    in_cluster: SecretKey | None = None

    def read(self) -> str:
        """Return the secret, without its line end. A file is read each time, so it can be rotated."""
        if self.file is None:
            return self.value
        with Path(self.file).open("rb") as stream:
            content = stream.read(_MOST_SECRET_BYTES + 1)
        if len(content) > _MOST_SECRET_BYTES or b"\0" in content:
            raise OSError(f"{self.file} is over 64 KiB or holds a NUL, so no variable can carry it")
        return content.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


class HealthCheck(Model):
    command: str
    # Where its operator typed it, which on the embedded stack is not the agent's own folder.
    folder: str


class NodeOptions(Model):
    allow_unsigned: bool = False
    secrets: dict[str, Secret] = Field(default_factory=dict)
    keep_scratch: float = parse_duration(KEEP_SCRATCH)
    keep_logs: float = parse_duration(KEEP_LOGS)
    health_check: HealthCheck | None = None

    def labelled(self, spec: NodeSpec) -> NodeSpec:
        """Label a node with its secrets, so that the pool sends a job only to nodes that have them."""
        labels = spec.labels | {SECRET_LABEL + name: "" for name in self.secrets}
        return from_fields(NodeSpec, spec.but(labels=labels).model_dump(mode="json"))

    def secrets_for(self, request: AttemptRequest) -> dict[str, Secret]:
        for name in request.spec.secrets.values():
            if name not in self.secrets:
                raise RefusalError(f"has no secret named {name}. Start it with --secret {name}=file:PATH")
        return {variable: self.secrets[name] for variable, name in request.spec.secrets.items()}


@dataclass(frozen=True)
class Trust:
    """The key by which a node checks jobs. With none, whoever can reach the Temporal namespace is trusted."""

    key: bytes | None = None
    # The fingerprints of the jobs that were there before there was a key.
    fingerprints: frozenset[str] = frozenset()

    def check(self, request: AttemptRequest, options: NodeOptions) -> None:
        if (
            self.key
            and not options.allow_unsigned
            and not is_authorized(request, self.key, self.fingerprints)
        ):
            raise RefusalError(
                "runs only jobs that were signed with its key, and this one was not. "
                "Submit with its MULLIGAN_HOME or MULLIGAN_KEY_FILE, or start it with --allow-unsigned"
            )

    def lets_read(self, signature: str | None, pool: str, attempt: AttemptId, options: NodeOptions) -> bool:
        return not self.key or options.allow_unsigned or may_read(signature, self.key, pool, attempt)
