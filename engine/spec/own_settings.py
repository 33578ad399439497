"""The variables that a node sets for one job, and that must not pass to the jobs which that one submits."""

import json
from collections.abc import Mapping

# A JSON object: each variable with the value that the node gave it, or with null to leave any value behind.
OWN_SETTINGS_VARIABLE = "MULLIGAN_OWN_SETTINGS"
_PYTHON_SITE = "/node/process/python_site"


def own_settings(env: Mapping[str, str]) -> dict[str, str | None]:
    settings: dict[str, str | None] = json.loads(env.get(OWN_SETTINGS_VARIABLE) or "{}")
    return settings


def with_own_settings(env: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    return {**env, **more, OWN_SETTINGS_VARIABLE: json.dumps({**own_settings(env), **more})}


def without_own_settings(env: Mapping[str, str]) -> dict[str, str]:
    """Return a job's variables as its submitter sent them, or as it has since changed them itself."""
    own = own_settings(env)
    kept = {name: value for name, value in env.items() if name not in own or own[name] not in (None, value)}
    folders = kept.get("PYTHONPATH", "").split(":")
    if (others := [each for each in folders if not each.rstrip("/").endswith(_PYTHON_SITE)]) != folders:
        del kept["PYTHONPATH"]
        kept |= {"PYTHONPATH": ":".join(others)} if others else {}
    return kept
