"""Parses the flags that only nodes and workers take."""

import os
import re
from pathlib import Path
from typing import Literal

from mulligan.activities.current_folder import current_folder, full_path
from mulligan.activities.node.options import HealthCheck, NodeOptions, Secret, SecretRule
from mulligan.cli.args.flags import pairs, parsed
from mulligan.engine.attempt.keys import ACCOUNT
from mulligan.engine.errors import InputError, is_text
from mulligan.engine.pods.manifest import SecretKey
from mulligan.engine.spec.base import check_node_name, suggest
from mulligan.engine.spec.durations import parse_duration
from mulligan.worker.telemetry import TelemetryOptions, metrics_address

_MOST_SECRETS = 32


def telemetry(log_format: Literal["text", "json"], log_level: str, metrics: str | None) -> TelemetryOptions:
    return TelemetryOptions(
        log_format=log_format,
        log_level=log_level,
        metrics=None if metrics is None else metrics_address(metrics),
    )


def node_options(
    allow_unsigned: bool,
    secrets: list[str] | None,
    secrets_for: list[str] | None,
    keep_scratch: str,
    keep_logs: str,
    health_check: str | None,
    *,
    for_pods: bool = False,
) -> NodeOptions:
    """Build a node's options. A secret's variable leaves our environment, lest every job inherit it."""
    sources = pairs("--secret", secrets)
    if len(sources) > _MOST_SECRETS:
        raise InputError(f"--secret: a node takes at most {_MOST_SECRETS}.")
    found = {
        parsed("--secret", check_node_name, name): _pods_secret(name, source)
        if for_pods
        else secret_from("--secret", name, source)
        for name, source in sources.items()
    }
    for source in sources.values():
        if source.startswith("env:"):
            os.environ.pop(source.removeprefix("env:"), None)
    return NodeOptions(
        allow_unsigned=allow_unsigned,
        secrets=found,
        secret_rules=_secret_rules(secrets_for or [], found),
        keep_scratch=parsed("--keep-scratch", parse_duration, keep_scratch),
        keep_logs=parsed("--keep-logs", parse_duration, keep_logs),
        health_check=HealthCheck(command=health_check, folder=str(current_folder()))
        if health_check
        else None,
    )


def _secret_rules(given_rules: list[str], secrets: dict[str, Secret]) -> dict[str, SecretRule]:
    users: dict[str, list[str]] = {}
    for rule in given_rules:
        name, _, listed = rule.partition("=")
        if name not in secrets:
            raise InputError(
                f"--secret-for: there is no secret {name!r}. {suggest(name, secrets, 'Add --secret.')}"
            )
        if (file := secrets[name].file) and Path(file).stat().st_mode & 0o044:
            raise InputError(f"--secret-for {name}: other users can read {file}. Run `chmod 600` on it.")
        for user in listed.split(","):
            if not re.fullmatch(rf"{ACCOUNT}|queue:\S+", user.strip()):
                raise InputError(
                    f"--secret-for {name}: found {user!r}. Write a list such as alice,bob,queue:etl."
                )
            users.setdefault(name, []).append(user.strip())
    return {
        name: SecretRule(
            people=tuple(each for each in listed if ":" not in each),
            queues=tuple(each.removeprefix("queue:") for each in listed if ":" in each),
        )
        for name, listed in users.items()
    }


def _pods_secret(name: str, source: str) -> Secret:
    """Require a cluster's Secret, since a value of the agent's own would show in every pod's spec."""
    if not (place := re.fullmatch(r"kubernetes:([a-z0-9.-]+)/([\w.-]+)", source)):
        raise InputError(f"--secret {name}: with --kubernetes, write {name}=kubernetes:SECRET/KEY.")
    return Secret(in_cluster=SecretKey(name=place[1], key=place[2]))


def secret_from(option: str, name: str, source: str) -> Secret:
    flag, (kind, _, place) = f"{option} {name}", source.partition(":")
    if kind == "env":
        if not is_text(os.environ.get(place, "\udcff")):
            raise InputError(f"{flag}: the variable {place} is not set, or is not text.")
        return Secret(value=os.environ[place])
    if kind != "file":
        # What was written may be the secret itself, so it is not repeated.
        raise InputError(f"{flag}: write {name}=file:PATH or {name}=env:VARIABLE.")
    secret = Secret(file=str(full_path(Path(place).expanduser())))
    try:
        secret.read()
    except OSError as error:
        raise InputError(f"{flag}: {error}") from None
    return secret
