"""The rules that give a failure its category."""

from typing import Annotated, Any, Literal, Self

import re2
from pydantic import Field, field_validator, model_validator

from mulligan.engine.spec.base import Name, Spec, any_case

OOM = "oom"
TIMEOUT = "timeout"
INTERNAL = "internal"

Condition = Annotated[
    Literal["OOMKilled", "DeadlineExceeded", "Evicted"], any_case("OOMKilled", "DeadlineExceeded", "Evicted")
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
        """As in Kubernetes, exit code 0 matches nothing."""
        return bool(exit_code) and (exit_code in self.values) == (self.operator == "In")


class Pattern(Spec):
    pattern: Annotated[str, Field(min_length=1, max_length=2000)]

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            _compile(pattern)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ValueError(
                f"{cause}. Patterns use RE2, which has no look-around or back-references."
            ) from None
        return pattern

    def match(self, text: str) -> bool:
        return _compile(self.pattern).search(text) is not None


class CategoryRule(Spec):
    on_exit_codes: ExitCodes | None = None
    on_termination_message: Pattern | None = None
    on_conditions: Conditions | None = None
    subcategory: Name | None = None
    hint: Annotated[str, Field(max_length=500)] | None = None

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not (self.on_exit_codes or self.on_termination_message or self.on_conditions):
            raise ValueError(
                "this rule tests nothing. Add onExitCodes, onTerminationMessage or onConditions."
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
