"""How an attempt ended, and the category that this earns."""

from enum import StrEnum

from mulligan.engine.model import Model
from mulligan.engine.spec.categories import INTERNAL, OOM, TIMEOUT, CategoryRule, ErrorCategories


class Ending(StrEnum):
    EXITED = "exited"
    OOM = "oom"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    # Stopped because another replica of its gang failed.
    ABANDONED = "abandoned"
    DRAINED = "drained"
    RETURNED = "lease-returned"
    START_TIMEOUT = "start-timeout"
    LOST = "lease-expired"
    REFUSED = "refused"


_BUILT_IN = {Ending.OOM: (OOM, "OOMKilled"), Ending.TIMEOUT: (TIMEOUT, "DeadlineExceeded")}


class Failure(Model):
    category: str
    subcategory: str | None = None
    exit_code: int | None = None
    condition: str | None = None
    hint: str | None = None


def internal_failure(ending: Ending) -> Failure:
    return Failure(category=INTERNAL, subcategory=ending.value)


def categorize(
    ending: Ending, exit_code: int | None, stderr_tail: str, rules: ErrorCategories
) -> Failure | None:
    """None if the attempt succeeded, or was stopped by its owner or for a peer's fault."""
    if ending in (Ending.CANCELLED, Ending.ABANDONED) or (ending, exit_code) == (Ending.EXITED, 0):
        return None
    # The exit code of a process that we stopped says nothing about the job, so no user's rule sees it.
    if ending in (Ending.DRAINED, Ending.RETURNED, Ending.START_TIMEOUT, Ending.LOST):
        return internal_failure(ending)
    built_in, condition = _BUILT_IN.get(ending, (None, None))
    failure = Failure(
        category=built_in or rules.default_category,
        subcategory=None if built_in else rules.default_subcategory,
        exit_code=exit_code,
        condition=condition,
    )
    for category in rules.categories if rules.enabled else ():
        for rule in category.rules:
            if _matches(rule, failure, stderr_tail):
                return failure.but(category=category.name, subcategory=rule.subcategory, hint=rule.hint)
    return failure


def _matches(rule: CategoryRule, failure: Failure, stderr_tail: str) -> bool:
    return (
        (not rule.on_exit_codes or rule.on_exit_codes.match(failure.exit_code))
        and (not rule.on_conditions or failure.condition in rule.on_conditions)
        and (not rule.on_termination_message or rule.on_termination_message.match(stderr_tail))
    )
