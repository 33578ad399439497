"""Takes fields out of a document before it is validated, and notes what is to be said of them."""

from dataclasses import dataclass, field
from typing import Any

from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.source import Path, Problem, is_absent

NO_EFFECT = "this has no effect in Mulligan."


@dataclass
class Remarks:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def refuse(self, path: Path, message: str) -> None:
        self.errors.append(Problem(path, message))

    def warn(self, path: Path, message: str = NO_EFFECT) -> None:
        self.warnings.append(Problem(path, message))


def drop(table: dict[str, Any], names: str, path: Path, remarks: Remarks, message: str = NO_EFFECT) -> None:
    for name in names.split():
        if name in table:
            remarks.warn((*path, name), message)
            del table[name]


def take(table: dict[str, Any], key: str, kind: type, path: Path, remarks: Remarks) -> Any:
    if isinstance(value := table.pop(key, None), kind):
        return value
    if not is_absent(value):
        remarks.refuse((*path, key), f"write a {'list' if kind is list else 'mapping'} here.")
    return kind()


def refuse_leftovers(table: dict[str, Any], known: str, path: Path, remarks: Remarks) -> None:
    for key in table:
        if key not in known.split():
            remarks.refuse((*path, key), f"unknown field {key!r}. {suggest(key, known.split())}")
