"""What all specs share: strict field names, and errors that give the cause and the fix."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from mulligan.engine.errors import is_text
from mulligan.engine.model import Model
from mulligan.engine.spec.source import Path, Problem, is_absent
from mulligan.engine.words import printable

AS_WRITTEN = "as written"


class SpecError(ValueError):
    """Problems that lie at given places inside the value being checked."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(problem.message for problem in problems))
        self.problems = problems


def error_at(*path: str | int, message: str) -> SpecError:
    return SpecError(Problem(path, message))


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    found = difflib.get_close_matches(name.lower()[:100], by_lower_case, n=1)
    return by_lower_case[found[0]] if found else None


def suggest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    names = list(dict.fromkeys(known))
    if meant := nearest(name, names):
        return f"Did you mean {meant!r}?"
    return otherwise or f"Use one of: {', '.join(names[:30])}."


class Spec(Model):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_field_names(cls, data: Any, info: ValidationInfo) -> Any:
        if info.context != AS_WRITTEN or not isinstance(data, dict):
            return data
        known = written_names(cls)
        if unknown := [key for key in data if key not in known]:
            problems = [Problem((key,), f"unknown field {key!r}. {suggest(key, known)}") for key in unknown]
            raise SpecError(*problems, *cls._other_problems(data, unknown))
        return {key: value for key, value in data.items() if not is_absent(value)}

    @classmethod
    def _other_problems(cls, data: dict[str, Any], unknown: list[str]) -> list[Problem]:
        """Check the known fields. A misspelt one is read as meant, lest that be reported as missing."""
        known = written_names(cls)
        meant = {name: data[key] for key in unknown if (name := nearest(key, known)) and name not in data}
        try:
            cls.model_validate(meant | {key: data[key] for key in data if key in known}, context=AS_WRITTEN)
        except ValidationError as failure:
            return [each for each in problems_of(failure) if not (each.path and each.path[0] in meant)]
        return []


def written_names(model: type[Spec]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


_EXPECTED = {
    "bool": "true or false",
    "dict": "a mapping, such as {key: value}",
    "float": "a number",
    "int": "a whole number",
    "list": "a list, such as [a, b]",
    "model": "a mapping, such as {key: value}",
    "string": "text",
    "tuple": "a list, such as [a, b]",
}


def _found(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    return "a list" if isinstance(value, list) else repr(value)[:60]


def _message(error: ErrorDetails) -> str:
    subject, _, fault = error["type"].partition("_")
    if subject == "missing":
        return "it is required. Add it."
    if subject == "value":
        return str(error["ctx"]["error"])
    if subject in _EXPECTED and fault in ("type", "parsing"):
        return f"found {_found(error['input'])}. Write {_EXPECTED[subject]}."
    wanted = re.sub(r"^\w+ should", "It should", error["msg"]).replace(" after validation", "")
    return f"found {_found(error['input'])}. {wanted}."


def problems_of(failure: ValidationError) -> Iterator[Problem]:
    for error in failure.errors(include_url=False):
        path: Path = tuple(step for step in error["loc"] if step != "[key]")
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, SpecError):
            yield from (Problem((*path, *each.path), each.message) for each in cause.problems)
        else:
            yield Problem(path, _message(error))


def non_text_in(tree: object, path: Path = ()) -> Iterator[Problem]:
    if isinstance(tree, str) and not is_text(tree):
        yield Problem(path, "it holds bytes that are not UTF-8 text. Convert it, or put it in a script.")
    elif isinstance(tree, dict | list | tuple):
        for step, each in tree.items() if isinstance(tree, dict) else enumerate(tree):
            where = (*path, printable(step) if isinstance(step, str) else step)
            yield from non_text_in(step, where)
            yield from non_text_in(each, where)


def any_case(*choices: str) -> BeforeValidator:
    by_lower_case = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda value: by_lower_case.get(str(value).lower(), value))


def _named(pattern: str, most: int, allowed: str) -> Callable[[str], str]:
    compiled = re.compile(pattern)

    def check(name: str) -> str:
        if not is_text(name):
            raise ValueError(f"{name!r} is not UTF-8 text. Use {allowed}.")
        if not 0 < len(name.encode()) <= most:
            raise ValueError(f"a name here takes 1 to {most} bytes, and this has {len(name.encode())}.")
        if not compiled.fullmatch(name):
            raise ValueError(f"{name!r} is not a valid name. Use {allowed}.")
        return name

    return check


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("a process cannot be given a NUL character. Remove it.")
    return text


check_pool_name = _named(r"(?a)\w[\w-]*", 40, "letters, digits, '-' and '_'")
check_node_name = _named(r"(?a)\w[\w.-]*", 100, "letters, digits, '.', '-' and '_'")
_PRINTABLE = r"[^\x00-\x1f\x7f-\x9f]"
_QUEUE_LEVEL = r"[^\x00-\x20\x7f-\x9f.]+"

Name = Annotated[str, AfterValidator(_named(f"{_PRINTABLE}+", 200, "one line of printable text"))]
PoolName = Annotated[str, AfterValidator(check_pool_name)]
NodeName = Annotated[str, AfterValidator(check_node_name)]
QueueName = Annotated[
    str,
    AfterValidator(
        _named(rf"{_QUEUE_LEVEL}(\.{_QUEUE_LEVEL})*", 200, "words without spaces, joined by single dots")
    ),
]
Argument = Annotated[str, AfterValidator(_without_nul)]


def as_name(text: str) -> str:
    """Cut any text down to what a `Name` may hold."""
    return printable(text).replace("\n", " ").encode()[:200].decode(errors="ignore")
