"""Reads flags as Slurm's commands do, and refuses by name any that is not listed."""

import getopt
import re
import sys
import textwrap
from collections.abc import Sequence

from mulligan.engine.errors import InputError

# What word processors and web pages make of one or two hyphens.
_PASTED_DASH = re.compile(r"(-?[\u2010-\u2015\u2212]{1,2}-?)([a-zA-Z][\w-]*)")
_MOST_LISTED = 25


class UsageError(InputError):
    """A flag that a command does not have, or one that lacks its value."""


def names_in(listed: str) -> list[str]:
    return [entry.rstrip("=?").partition("/")[0] for entry in listed.split()]


class Flags:
    def __init__(self, listed: str) -> None:
        """Take flags written `name` or `name/n`, with `=` after one that takes a value and `?` if it may."""
        self._short, self._long = "", list[str]()
        self._names: dict[str, str] = {}
        self._with_optional_value: set[str] = set()
        for entry in (*listed.split(), "help", "usage"):
            name, _, letter = entry.rstrip("=?").partition("/")
            self._long.append(f"{name}=" if entry[-1] in "=?" else name)
            self._short += f"{letter}:" if letter and entry[-1] == "=" else letter
            self._names |= {f"--{name}": name} | ({f"-{letter}": name} if letter else {})
            if entry[-1] == "?":
                self._with_optional_value |= {f"--{name}", *([f"-{letter}"] if letter else ())}

    def read(
        self, words: Sequence[str], *, anywhere: bool = False
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Return the flags by their long names, and the other words, whose first ends the flags."""
        read = getopt.gnu_getopt if anywhere else getopt.getopt
        try:
            found, rest = read(list(map(self._for_getopt, words)), self._short, self._long)
        except getopt.GetoptError as error:
            raise UsageError(self._explain(error)) from None
        others = rest if anywhere else list(words[len(words) - len(rest) :])
        return [(self._names[flag], value) for flag, value in found], others

    def of_command(
        self, words: Sequence[str], *, anywhere: bool = True
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Read a command line, as `read` does, but answer `--help` and exit."""
        flags, others = self.read(words, anywhere=anywhere)
        if {"help", "usage"} & dict(flags).keys():
            print(textwrap.fill(f"Mulligan stands in for this command of Slurm. It reads {self._all}."))
            sys.exit(0)
        return flags, others

    @property
    def _all(self) -> str:
        return ", ".join(f"--{name.rstrip('=')}" for name in sorted(self._long))

    def _for_getopt(self, word: str) -> str:
        """Mend a pasted dash, and spell out a value that may be left out, which getopt does not know of."""
        if pasted := _PASTED_DASH.match(word):
            is_short = re.fullmatch(r".[0-9]*", pasted[2])
            word = ("-" if is_short else "--") + word[pasted.end(1) :]
        if word[:2] in self._with_optional_value:
            return f"--{self._names[word[:2]]}={word[2:]}"
        return f"{word}=" if word in self._with_optional_value else word

    def _explain(self, error: getopt.GetoptError) -> str:
        flag = "-" * min(len(error.opt), 2) + error.opt[:60]
        if flag in self._names:
            takes_value = f"{self._names[flag]}=" in self._long
            return f"{flag}: {'it needs a value' if takes_value else 'it takes no value'}."
        if meant := [name for name in self._names if len(flag) > 2 and name.startswith(flag)]:
            return f"{flag}: it could be {' or '.join(meant)}. Write it out."
        # It may be a site's own, or a later Slurm's.
        fix = f"It has {self._all}." if len(self._long) <= _MOST_LISTED else "`--help` lists those it has."
        return f"{flag}: Mulligan does not have this option. {fix}"
