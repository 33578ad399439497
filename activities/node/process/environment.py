"""What a job takes from the process that stands behind it: its `run`, or its agent."""

import os
from collections.abc import Mapping

from mulligan.engine.errors import InputError, is_text
from mulligan.engine.model import Model

ENFORCEMENT_VARIABLE = "MULLIGAN_ENFORCEMENT"


def wants_watchdog(env: Mapping[str, str]) -> bool:
    choice = env.get(ENFORCEMENT_VARIABLE) or "auto"
    if choice not in ("auto", "watchdog"):
        raise InputError(f"{ENFORCEMENT_VARIABLE} is {choice!r}. Set it to auto or watchdog.")
    return choice == "watchdog"


class InheritedEnvironment(Model):
    env: dict[str, str]
    umask: int

    @classmethod
    def of_this_process(cls) -> "InheritedEnvironment":
        """Without the variables whose bytes are not text, which JSON cannot carry."""
        wants_watchdog(os.environ)
        umask = os.umask(0o077)
        os.umask(umask)
        return cls(
            env={name: value for name, value in os.environ.items() if is_text(name + value)}, umask=umask
        )
