"""What a job takes from the process that stands behind it: its `run`, or its agent."""

import os
from collections.abc import Mapping

from mulligan.activities.process_limits import own_umask
from mulligan.engine.errors import InputError, is_text
from mulligan.engine.model import Model
from mulligan.engine.spec.own_settings import without_own_settings

ENFORCEMENT_VARIABLE = "MULLIGAN_ENFORCEMENT"


def wants_watchdog(env: Mapping[str, str]) -> bool:
    choice = env.get(ENFORCEMENT_VARIABLE) or "auto"
    if choice not in ("auto", "watchdog"):
        raise InputError(f"{ENFORCEMENT_VARIABLE} is {choice!r}. Set it to auto or watchdog.")
    return choice == "watchdog"


class InheritedEnvironment(Model):
    env: dict[str, str]
    umask: int
    # Each NAME=VALUE that is not ASCII, in hex. JSON carries only text, and its reader's locale may differ.
    exact: tuple[str, ...] = ()

    @classmethod
    def of_this_process(cls) -> "InheritedEnvironment":
        wants_watchdog(os.environ)
        env = without_own_settings(os.environ)
        entries = (os.fsencode(f"{name}={value}") for name, value in env.items())
        return cls(
            env={name: value for name, value in env.items() if name.isascii() and is_text(value)},
            umask=int(own_umask(), 8),
            exact=tuple(entry.hex() for entry in entries if not entry.isascii()),
        )

    def variables(self) -> dict[str, str]:
        """Return the variables as `os.environ` would hold them here."""
        entries = (os.fsdecode(bytes.fromhex(each)).partition("=") for each in self.exact)
        return self.env | {name: value for name, _, value in entries}
