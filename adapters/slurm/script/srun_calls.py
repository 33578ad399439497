"""Finds the calls of `srun` in a shell script that would be refused, before the script has run."""

import re
import shlex
from collections.abc import Iterator
from itertools import takewhile

from mulligan.adapters.slurm.in_job.srun_flags import read_srun
from mulligan.engine.errors import InputError

_CALL = re.compile(r"^[ \t]*(?:(?:time|exec|do|then|else)[ \t]+)*srun[ \t]+((?:.*\\\n)*.*)", re.MULTILINE)
# A here-document, and branches that may never be taken.
_MAY_NOT_RUN = re.compile(
    r"(?<!<)<<-?[ \t]*['\"\\]?(\w+)(?s:.*?)(?:^\t*\1$|\Z)|^[ \t]*(?:if|case)\s(?s:.*?)(?:\b(?:fi|esac)\b|\Z)",
    re.MULTILINE,
)


def refused_calls(script: str, tasks: int) -> Iterator[tuple[int, str]]:
    """By line. One that may not run, or whose flags only the shell can read, is left until it is made."""
    script = _MAY_NOT_RUN.sub(lambda part: "\n" * part[0].count("\n"), script)
    for call in _CALL.finditer(script):
        try:
            words = shlex.split(call[1].replace("\\\n", " "), comments=True)
        except ValueError:
            continue
        plain = list(takewhile(lambda word: not re.search("[$`]", word), words))
        try:
            read_srun(plain, str(tasks))
        except InputError as error:
            if plain == words or _has_command(plain):
                yield script.count("\n", 0, call.start()) + 1, f"srun: {error}"


def _has_command(words: list[str]) -> bool:
    """Whether its flags surely end within these words."""
    before = ["--=", *words]
    return any(
        not word.startswith("-") and not _may_take_a_value(flag)
        for flag, word in zip(before, words, strict=False)
    )


def _may_take_a_value(word: str) -> bool:
    return bool(re.fullmatch(r"--[\w-]+|-\w", word))
