"""Takes fields out of a document before it is validated."""

from collections.abc import Callable
from typing import Any

from mulligan.engine.spec.base import error_at, suggest
from mulligan.engine.spec.source import Path, is_absent

NoEffect = Callable[[Path], None]


def drop(table: dict[str, Any], names: str, path: Path, no_effect: NoEffect) -> None:
    for name in names.split():
        if name in table:
            no_effect((*path, name))
            del table[name]


def take(table: dict[str, Any], key: str, kind: type, path: Path) -> Any:
    value = table.pop(key, None)
    if is_absent(value):
        return kind()
    if not isinstance(value, kind):
        raise error_at(*path, key, message=f"write a {'list' if kind is list else 'mapping'} here.")
    return value


def refuse_leftovers(table: dict[str, Any], known: str, path: Path) -> None:
    for key in table:
        if key not in known.split():
            raise error_at(*path, key, message=f"unknown field {key!r}. {suggest(key, known.split())}")
