"""A parsed file that remembers its lines.

Every scalar stays the text that was typed, so `007` and `1.10` reach a command unchanged. The field
that receives a scalar decides what it means.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mulligan.engine.errors import InputError

Path = tuple[str | int, ...]


class Text(str):
    line = 0


class Null(Text):
    """`null`, `~` or nothing: an absent field, but text in a command or an environment."""


class Table(dict[str, Any]):
    line = 0


class Items(list[Any]):
    line = 0


def is_absent(value: object) -> bool:
    return value is None or isinstance(value, Null)


def copy_of(tree: Any) -> Any:
    """Copy a tree's tables and lists, and share its scalars."""
    if not isinstance(tree, Table | Items):
        return tree
    copied = (
        Table((key, copy_of(each)) for key, each in tree.items())
        if isinstance(tree, Table)
        else Items(map(copy_of, tree))
    )
    copied.line = tree.line
    return copied


def line_of(tree: object, path: Sequence[str | int]) -> int:
    """Return the line of the deepest part of the path that is there."""
    line = getattr(tree, "line", 0)
    for step in path:
        key: object = None
        if isinstance(tree, dict) and step in tree:
            key, tree = next(key for key in tree if key == step), tree[step]
        elif isinstance(tree, list) and isinstance(step, int) and step < len(tree):
            tree = tree[step]
        else:
            break
        line = getattr(key, "line", 0) or getattr(tree, "line", 0) or line
    return line


@dataclass(frozen=True)
class Problem:
    path: Path
    message: str


@dataclass(frozen=True)
class Origin:
    """Where a document or a job was written. Flags have no file."""

    file: str = ""
    tree: object = None
    # The path from the document down to `tree`.
    path: Path = ()
    document: "Origin | None" = None
    names_flags: bool = False

    def inside(self, tree: object, *steps: str | int) -> "Origin":
        return Origin(self.file, tree, (*self.path, *steps), self.document or self)

    def place(self, *steps: str | int) -> str:
        return self.file and f"{self.file}:{line_of(self.tree, steps)}"

    def explain(self, problem: Problem) -> str:
        path = (*self.path, *problem.path)
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
        if self.names_flags and path and path[0] != "command":
            name = path[-1] if path[0] == "resources" and path[-1] in ("cpu", "memory", "gpu") else path[0]
            field = "--" + re.sub("[A-Z]", r"-\g<0>", str(name)).lower().removesuffix("s")
        return ": ".join(part for part in (self.place(*problem.path), field, problem.message) if part)


class FieldError(InputError):
    """An error in one field of a document or a job."""

    def __init__(self, origin: Origin, problem: Problem) -> None:
        super().__init__(origin, problem)
        self.origin, self.problem = origin, problem

    def __str__(self) -> str:
        return self.origin.explain(self.problem)
