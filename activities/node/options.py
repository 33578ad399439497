"""What a node's operator allows. None of it enters Temporal."""

from pathlib import Path

from pydantic import Field

from mulligan.activities.node.cleanup_defaults import KEEP_LOGS, KEEP_SCRATCH
from mulligan.engine.attempt.keys import PEOPLE_LABEL
from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.documents.bundle import from_fields
from mulligan.engine.model import Model
from mulligan.engine.pods.manifest import SecretKey
from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.job import SECRET_LABEL, JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.queue import lineage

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


class SecretRule(Model):
    """Whom a secret is kept to. A job must meet both parts, where both are given."""

    people: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()


class NodeOptions(Model):
    allow_unsigned: bool = False
    secrets: dict[str, Secret] = Field(default_factory=dict)
    secret_rules: dict[str, SecretRule] = Field(default_factory=dict)
    keep_scratch: float = parse_duration(KEEP_SCRATCH)
    keep_logs: float = parse_duration(KEEP_LOGS)
    health_check: HealthCheck | None = None
    # The operator's list of people, which need not exist. None if the node runs no person's jobs.
    people_file: str | None = None

    def labelled(self, spec: NodeSpec) -> NodeSpec:
        """Label a node with what it offers, so that the pool sends it only jobs that it can run."""
        offered = [SECRET_LABEL + name for name in self.secrets] + [PEOPLE_LABEL] * bool(self.people_file)
        labels = spec.labels | dict.fromkeys(offered, "")
        return from_fields(NodeSpec, spec.but(labels=labels).model_dump(mode="json"))

    def secrets_for(self, request: AttemptRequest) -> dict[str, Secret]:
        for name in request.spec.secrets.values():
            if name not in self.secrets:
                raise RefusalError(f"has no secret named {name}. Start it with --secret {name}=file:PATH")
        return {variable: self.secrets[name] for variable, name in request.spec.secrets.items()}

    def check_use_of_secrets(self, spec: JobSpec, account: str | None, *, is_listed: bool) -> None:
        """Refuse a job a secret that is not for it. `account` is None for a job that is no person's."""
        for name in self.secrets.keys() & spec.secrets.values():
            rule = self.secret_rules.get(name, SecretRule())
            if rule.people and account not in rule.people:
                raise RefusalError(f"keeps the secret {name} to {', '.join(rule.people)}")
            if account and not (rule.people or is_listed):
                raise RefusalError(
                    f"keeps the secret {name} to the people that its operator lists, "
                    f"or names in --secret-for {name}={account}"
                )
            if rule.queues and set(rule.queues).isdisjoint(lineage(spec.queue)):
                raise RefusalError(f"keeps the secret {name} to the queue {' or '.join(rule.queues)}")
