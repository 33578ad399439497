"""Reads flags as Slurm's commands do, and refuses by name any that is not listed."""

import getopt
from collections.abc import Sequence

from mulligan.engine.errors import InputError


class Flags:
    def __init__(self, listed: str) -> None:
        """Take flags written `name` or `name/n`, with `=` after one that takes a value and `?` if it may."""
        self._short, self._long = "", list[str]()
        self._names: dict[str, str] = {}
        self._with_optional_value: set[str] = set()
        for entry in listed.split():
            name, _, letter = entry.rstrip("=?").partition("/")
            self._long.append(f"{name}=" if entry[-1] in "=?" else name)
            self._short += f"{letter}:" if letter and entry[-1] == "=" else letter
            self._names |= {f"--{name}": name, f"-{letter}": name}
            if entry[-1] == "?":
                self._with_optional_value.add(f"--{name}")

    def read(
        self, words: Sequence[str], *, anywhere: bool = False
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Return the flags by their long names, and the other words, whose first ends the flags."""
        filled = [f"{word}=" if word in self._with_optional_value else word for word in words]
        try:
            found, rest = (getopt.gnu_getopt if anywhere else getopt.getopt)(filled, self._short, self._long)
        except getopt.GetoptError as error:
            raise InputError(self._explain(error)) from None
        others = rest if anywhere else list(words[len(words) - len(rest) :])
        return [(self._names[flag], value) for flag, value in found], others

    def _explain(self, error: getopt.GetoptError) -> str:
        flag = "-" * min(len(error.opt), 2) + error.opt[:60]
        if flag in self._names:
            takes_value = f"{self._names[flag]}=" in self._long
            return f"{flag}: {'it needs a value' if takes_value else 'it takes no value'}."
        if meant := [name for name in self._names if len(flag) > 2 and name.startswith(flag)]:
            return f"{flag}: it could be {' or '.join(meant)}. Write it out."
        known = ", ".join(f"--{name.rstrip('=')}" for name in self._long)
        fix = f"It knows {known}." if len(self._long) < 15 else "Check its spelling, or remove it."
        return f"{flag}: Mulligan does not know this option. {fix}"
