"""The rules that give a failure its category."""

from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, Field, model_validator

from mulligan.engine.spec.base import IF_USED, Name, Spec, any_case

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


def _compiles(pattern: str) -> str:
    try:
        _compile(pattern)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"{cause}. Patterns use RE2, which has no look-around or back-references.") from None
    return pattern


Expression = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_compiles)]


class Pattern(Spec):
    pattern: Expression

    def match(self, text: str) -> bool:
        return _compile(self.pattern).search(text) is not None


class PodEvents(Spec):
    regexp: Expression | None = None
    reason: Name | None = None
    type: Annotated[Literal["Normal", "Warning"], any_case("Normal", "Warning")] | None = None

    def match(self, kind: str, reason: str, message: str) -> bool:
        return (
            self.type in (None, kind)
            and self.reason in (None, reason)
            and _compile(self.regexp or "").search(message) is not None
        )


class CategoryRule(Spec):
    on_exit_codes: ExitCodes | None = None
    on_termination_message: Pattern | None = None
    on_conditions: Conditions | None = None
    on_pod_error: Annotated[Pattern | None, IF_USED] = None
    on_pod_events: Annotated[PodEvents | None, IF_USED] = None
    container_name: Annotated[Name | None, IF_USED] = None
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
