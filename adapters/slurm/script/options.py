"""The options of one script: from its `#SBATCH` lines, then the environment, then the command line."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from mulligan.adapters.slurm.script import option_table as table
from mulligan.engine.errors import InputError

T = TypeVar("T")

_DIRECTIVE = re.compile(r"#SBATCH(?=[\s\u2010-\u2015-])")
_PASTED_QUOTES = str.maketrans("\u201c\u201d", '""')
# `#` starts a comment unless it is quoted or escaped.
_WORD = re.compile(r"""\s*((?:\\.|"[^"]*"|'[^']*'|[^\s"'#])+)""")
_QUOTING = re.compile(r"""\\([#"'\s])|"([^"]*)"|'([^']*)'""")


class Option(NamedTuple):
    name: str
    value: str
    # A file and a line, a variable's name, or nothing for the command line.
    place: str

    def explain(self, message: str) -> str:
        return ": ".join(filter(None, (self.place, f"--{self.name}", message)))


class Options:
    """A script's options, with all that is wrong in them, so that it can be told at once."""

    def __init__(self) -> None:
        self._given: dict[str, Option] = {}
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def text(self, name: str) -> str:
        return self._given[name].value if name in self else ""

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self.text(name)) if name in self else None
        except ValueError as error:
            self.refuse(name, str(error))
            return None

    def refuse(self, name: str, why: str) -> None:
        self.errors.append(self._given[name].explain(why))

    def warn(self, name: str, message: str) -> None:
        self.warnings.append(self._given[name].explain(message))

    def add_directives(self, file: str, script: str) -> None:
        has_begun = False
        for number, line in enumerate(script.split("\n"), 1):
            if not (mark := _DIRECTIVE.match(line)):
                if not has_begun and _DIRECTIVE.match(line.lstrip()):
                    self.warnings.append(f"{file}:{number}: an indented #SBATCH has no effect, as in Slurm.")
                has_begun = has_begun or line.strip()[:1] not in ("", "#")
            elif has_begun:
                message = "#SBATCH has no effect after the first command, as in Slurm."
                self.warnings.append(f"{file}:{number}: {message}")
                return
            else:
                self._add_line(f"{file}:{number}", line[mark.end() :])

    def add_variables(self, environ: Mapping[str, str], program: str = "sbatch") -> None:
        for variable, name in table.variables_of(program).items():
            if environ.get(variable):
                self.add([(name, environ[variable])], variable)

    def add(self, flags: Sequence[tuple[str, str]], place: str = "") -> None:
        for written, value in flags:
            name = table.SYNONYMS.get(written, written)
            for other in next((group for group in table.ALTERNATIVES if name in group), ()):
                self._given.pop(other, None)
            self._given[name] = Option(name, value, place)

    def judge_unread(self) -> None:
        for name in self._given:
            if name in table.REFUSED:
                self.refuse(name, f"Mulligan lacks this option of Slurm: {table.REFUSED[name]}")
            elif name in table.IGNORED:
                self.warn(name, "it has no effect here.")

    def _add_line(self, place: str, line: str) -> None:
        try:
            flags, others = table.SBATCH_FLAGS.read(_words(line.translate(_PASTED_QUOTES)))
            if others[:1] in (["hetjob"], ["packjob"]):
                raise InputError(f"{others[0]}: a job has one set of resources. Submit a job for each part.")
            if others:
                raise InputError(f"{others[0][:60]!r} is no option. Quote a value that has spaces.")
        except InputError as error:
            self.errors.append(f"{place}: {error}")
        else:
            self.add(flags, place)


def _words(line: str) -> list[str]:
    words, end = [], 0
    while word := _WORD.match(line, end):
        words.append(_QUOTING.sub(lambda quoted: "".join(quoted.groups("")), word[1]))
        end = word.end()
    if line[end:].strip()[:1] not in ("", "#"):
        raise InputError("a quote is not closed.")
    return words
