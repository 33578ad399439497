"""The rules that give a failure its category."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import re2
from pydantic import Field, ValidationInfo, model_validator

from mulligan.engine.spec.base import AS_WRITTEN, Name, Spec, SpecError, any_case
from mulligan.engine.spec.source import Path, Problem

OOM = "oom"
TIMEOUT = "timeout"
INTERNAL = "internal"
OUT_OF_DISK = "OutOfDisk"
# The limit on all of a document's patterns, compiled. So many take about two seconds to compile.
MOST_PATTERN_INSTRUCTIONS = 5_000_000
# Reading a class such as \pL takes as long as compiling this many, even where none of it is kept.
_UNICODE_CLASS_INSTRUCTIONS = 700
_MOST_BAD_PATTERNS = 10

Condition = Annotated[
    Literal["OOMKilled", "DeadlineExceeded", "Evicted", "OutOfDisk"],
    any_case("OOMKilled", "DeadlineExceeded", "Evicted", "OutOfDisk"),
]
Conditions = Annotated[tuple[Condition, ...], Field(min_length=1)]


def _compile(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


class ExitCodes(Spec):
    operator: Annotated[Literal["In", "NotIn"], any_case("In", "NotIn")] = "In"
    values: Annotated[tuple[int, ...], Field(min_length=1, max_length=256)]

    def match(self, exit_code: int | None) -> bool:
        """Whether the exit code matches. As in Kubernetes, 0 matches nothing."""
        return bool(exit_code) and (exit_code in self.values) == (self.operator == "In")


def _is_found(pattern: str, text: str) -> bool:
    """Whether the text has the pattern. A stored pattern that does not compile matches nothing."""
    try:
        return _compile(pattern).search(text) is not None
    except re2.error:
        return False


Expression = Annotated[str, Field(min_length=1, max_length=2000)]


class Pattern(Spec):
    pattern: Expression

    def match(self, text: str) -> bool:
        return _is_found(self.pattern, text)


class PodEvents(Spec):
    regexp: Expression | None = None
    reason: Name | None = None
    type: Annotated[Literal["Normal", "Warning"], any_case("Normal", "Warning")] | None = None

    def match(self, kind: str, reason: str, message: str) -> bool:
        return (
            self.type in (None, kind)
            and self.reason in (None, reason)
            and _is_found(self.regexp or "", message)
        )


class CategoryRule(Spec):
    on_exit_codes: ExitCodes | None = None
    on_termination_message: Pattern | None = None
    on_conditions: Conditions | None = None
    on_pod_error: Pattern | None = None
    on_pod_events: PodEvents | None = None
    container_name: Name | None = None
    subcategory: Name | None = None
    hint: Annotated[str, Field(max_length=500)] | None = None

    @property
    def is_about_pods(self) -> bool:
        return bool(self.on_pod_error or self.on_pod_events)

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (
            self.on_exit_codes or self.on_termination_message or self.on_conditions or self.is_about_pods
        ):
            raise ValueError(
                "this rule tests nothing. Add onExitCodes, onTerminationMessage, "
                "onConditions, onPodError or onPodEvents."
            )
        return self


class Category(Spec):
    name: Name
    rules: tuple[CategoryRule, ...]


class ErrorCategories(Spec):
    enabled: bool = True
    default_category: Name = "uncategorized"
    default_subcategory: Name | None = None
    categories: tuple[Category, ...] = ()

    @model_validator(mode="after")
    def _patterns_compile(self, info: ValidationInfo) -> Self:
        """Check patterns only in a newly written document: workflows have no time to compile stored ones."""
        if info.context == AS_WRITTEN and (problems := _problems_in(self._patterns())):
            raise SpecError(*problems)
        return self

    def _patterns(self) -> Iterator[tuple[Path, str]]:
        for position, category in enumerate(self.categories):
            for number, rule in enumerate(category.rules):
                path = ("categories", position, "rules", number)
                if rule.on_termination_message:
                    yield (*path, "onTerminationMessage", "pattern"), rule.on_termination_message.pattern
                if rule.on_pod_error:
                    yield (*path, "onPodError", "pattern"), rule.on_pod_error.pattern
                if rule.on_pod_events and rule.on_pod_events.regexp:
                    yield (*path, "onPodEvents", "regexp"), rule.on_pod_events.regexp


def _problems_in(patterns: Iterator[tuple[Path, str]]) -> list[Problem]:
    """Compile the patterns and list their faults. Stop at the size limit, to refuse a huge document fast."""
    problems: list[Problem] = []
    counted: set[str] = set()
    instructions = 0
    for path, pattern in patterns:
        try:
            instructions += 0 if pattern in counted else _instructions_of(pattern)
            counted.add(pattern)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            message = f"{cause}. Patterns use RE2, which has no look-around or back-references."
            problems.append(Problem(path, message))
        if instructions > MOST_PATTERN_INSTRUCTIONS:
            message = (
                f"the patterns up to here compile to over {MOST_PATTERN_INSTRUCTIONS:,} RE2 instructions, "
                "the limit for all of them together. Replace long repeats, such as \\pL{100}, with + or *."
            )
            return [*problems, Problem(path, message)]
        if len(problems) == _MOST_BAD_PATTERNS:
            break
    return problems


def _instructions_of(pattern: str) -> int:
    classes = pattern.lower().count("\\p")
    return max(int(_compile(pattern).programsize), classes * _UNICODE_CLASS_INSTRUCTIONS)
