"""What a node's operator allows. None of it enters Temporal."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.job.node_messages import AttemptId, AttemptRequest
from mulligan.engine.job.signature import is_authorized, may_read
from mulligan.engine.model import Model
from mulligan.engine.pods.manifest import SecretKey
from mulligan.engine.spec.job import SECRET_LABEL
from mulligan.engine.spec.node import NodeSpec

_MOST_SECRET_BYTES = 64 << 10


class RefusalError(Exception):
    """Why the node will not run a job, now or later."""


class Secret(Model):
    file: str | None = None
    value: str = ""
    # For pods. The agent never sees its value.
    in_cluster: SecretKey | None = None

    def read(self) -> str:
        """A file is read for each attempt, so it can be rotated. The line's end is no part of the secret."""
        if self.file is None:
            return self.value
        with Path(self.file).open("rb") as stream:
            content = stream.read(_MOST_SECRET_BYTES + 1)
        if len(content) > _MOST_SECRET_BYTES or b"\0" in content:
            raise OSError(f"{self.file} is over 64 KiB or holds a NUL, so no variable can carry it")
        return content.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


class NodeRules(Model):
    allow_unsigned: bool = False
    secrets: dict[str, Secret] = Field(default_factory=dict)
    keep_scratch: float = 86400
    keep_logs: float = 30 * 86400

    def labelled(self, spec: NodeSpec) -> NodeSpec:
        """The pool then sends a job only to nodes that have its secrets."""
        labels = spec.labels | {SECRET_LABEL + name: "" for name in self.secrets}
        return from_fields(NodeSpec, spec.but(labels=labels).model_dump(mode="json"))

    def secrets_for(self, request: AttemptRequest) -> dict[str, Secret]:
        for name in request.spec.secrets.values():
            if name not in self.secrets:
                raise RefusalError(f"has no secret named {name}. Start it with --secret {name}=file:PATH")
        return {variable: self.secrets[name] for variable, name in request.spec.secrets.items()}


@dataclass(frozen=True)
class Trust:
    """With no key, whoever can reach the Temporal namespace is trusted."""

    key: bytes | None = None
    # Of the jobs that were there before there was a key.
    fingerprints: frozenset[str] = frozenset()

    def check(self, request: AttemptRequest, rules: NodeRules) -> None:
        if self.key and not rules.allow_unsigned and not is_authorized(request, self.key, self.fingerprints):
            raise RefusalError(
                "runs only jobs that were signed with its key, and this one was not. "
                "Submit with its MULLIGAN_HOME or MULLIGAN_KEY_FILE, or start it with --allow-unsigned"
            )

    def lets_read(self, signature: str | None, pool: str, attempt: AttemptId, rules: NodeRules) -> bool:
        return not self.key or rules.allow_unsigned or may_read(signature, self.key, pool, attempt)
