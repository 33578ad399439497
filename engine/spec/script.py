"""A command that starts with `#!`."""

import re
from typing import NamedTuple

# Linux takes all that follows the interpreter on this line as one argument.
_FIRST_LINE = re.compile(r"#![ \t]*([^ \t]+)[ \t]*(.*)")


class InlineScript(NamedTuple):
    # The interpreter, with its argument if it has one.
    interpreter: tuple[str, ...]
    text: str

    def argv(self, file: str) -> list[str]:
        """Return the arguments that run the file. The interpreter reads it, so it need not be executable."""
        return [*self.interpreter, file]

    @property
    def program(self) -> str:
        """The interpreter, or the one that `env` is to find."""
        path, *argument = self.interpreter
        words = argument[0].split() if argument and path.rpartition("/")[2] == "env" else []
        return next((word for word in words if not word.startswith("-") and "=" not in word), path)


def script_in(command: object) -> InlineScript | None:
    if not isinstance(command, str) or not (text := command.removeprefix("\ufeff")).startswith("#!"):
        return None
    line = text.partition("\n")[0]
    if not (words := _FIRST_LINE.fullmatch(line.rstrip(" \t\r"))):
        return None
    saved_on_windows = line.endswith("\r")
    return InlineScript(
        tuple(filter(None, words.groups())), text.replace("\r\n", "\n") if saved_on_windows else text
    )
