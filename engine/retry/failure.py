"""How an attempt ended, and the category that this earns."""

from collections.abc import Iterator
from enum import StrEnum

from mulligan.engine.model import Model
from mulligan.engine.spec.categories import INTERNAL, OOM, OUT_OF_DISK, TIMEOUT, CategoryRule, ErrorCategories


class Ending(StrEnum):
    EXITED = "exited"
    OOM = "oom"
    TIMEOUT = "timeout"
    # Its files outgrew its `disk`, or it wrote its outputs to a disk that it had filled.
    DISK = "disk"
    # It failed on a disk that others had filled.
    DISK_FULL = "disk-full"
    CANCELLED = "cancelled"
    # Stopped because another replica of its gang failed.
    ABANDONED = "abandoned"
    DRAINED = "drained"
    # Drained by the end of its node's walltime, with no checkpoint to go on from.
    WALLTIME = "walltime"
    # Stopped within its request, to make room on a node whose attempts had grown.
    RECLAIMED = "reclaimed"
    # The job itself, or a person, asked for another attempt.
    REQUEUED = "requeued"
    # Stopped to make room for another job. Its node is told that it is drained.
    PREEMPTED = "preempted"
    RETURNED = "lease-returned"
    START_TIMEOUT = "start-timeout"
    # The command found that its node does not show its input.
    MISSING_INPUT = "missing-input"
    LOST = "lease-expired"
    # A pod, which cannot be paused, was deleted because its agent could not reach Temporal.
    OUT_OF_TOUCH = "out-of-touch"
    REFUSED = "refused"
    EVICTED = "evicted"
    # A pod that failed with no container's exit to show for it.
    POD_FAILED = "pod-failed"


class Failure(Model):
    category: str
    subcategory: str | None = None
    exit_code: int | None = None
    condition: str | None = None
    hint: str | None = None


_BUILT_IN = {
    Ending.OOM: Failure(category=OOM, condition="OOMKilled"),
    Ending.TIMEOUT: Failure(category=TIMEOUT, condition="DeadlineExceeded"),
    Ending.DISK: Failure(category=Ending.DISK.value, condition=OUT_OF_DISK),
    Ending.EVICTED: Failure(category=INTERNAL, subcategory=Ending.EVICTED.value, condition="Evicted"),
}
_NOT_THE_JOBS_OWN = (
    Ending.DRAINED,
    Ending.WALLTIME,
    Ending.RECLAIMED,
    Ending.REQUEUED,
    Ending.PREEMPTED,
    Ending.RETURNED,
    Ending.START_TIMEOUT,
    Ending.MISSING_INPUT,
    Ending.DISK_FULL,
    Ending.LOST,
    Ending.OUT_OF_TOUCH,
    Ending.REFUSED,
)


class Exit(Model):
    """The exit of a process, or of one container that failed."""

    container: str | None = None
    code: int | None = None
    condition: str | None = None
    message: str = ""


class PodEvent(Model):
    type: str = ""
    reason: str = ""
    message: str = ""


class PodEvidence(Model):
    """The facts about a pod that category rules can match."""

    exits: tuple[Exit, ...] = ()
    error: str = ""
    events: tuple[PodEvent, ...] = ()


def internal_failure(ending: Ending) -> Failure:
    return Failure(category=INTERNAL, subcategory=ending.value)


def categorize(
    ending: Ending,
    exit_code: int | None,
    stderr_tail: str,
    rules: ErrorCategories,
    pod: PodEvidence | None = None,
    *,
    reports_oom: bool = False,
) -> Failure | None:
    """Give an ending its category. None if it succeeded, or was stopped by its owner or for a peer.

    With `reports_oom`, an exit that none of the rules claims counts as an OOM, and so does one with 0.
    """
    if ending in (Ending.CANCELLED, Ending.ABANDONED):
        return None
    if (ending, exit_code) == (Ending.EXITED, 0):
        return categorize(Ending.OOM, exit_code, stderr_tail, rules, pod) if reports_oom else None
    # The exit code of a process that we stopped says nothing about the job, so no user's rule sees it.
    if ending in _NOT_THE_JOBS_OWN:
        return internal_failure(ending)
    failure = _BUILT_IN.get(ending) or Failure(
        category=rules.default_category, subcategory=rules.default_subcategory
    )
    failure = failure.but(exit_code=exit_code)
    evidence = pod or PodEvidence(
        exits=(Exit(code=exit_code, condition=failure.condition, message=stderr_tail),)
    )
    for category, rule in _rules_in(rules):
        if _matches(rule, evidence, failure.condition):
            return failure.but(category=category, subcategory=rule.subcategory, hint=rule.hint)
    if reports_oom and ending is Ending.EXITED:
        return categorize(Ending.OOM, exit_code, stderr_tail, rules, pod)
    return failure


def claims(rules: ErrorCategories, pod: PodEvidence) -> bool:
    """Whether a rule makes an ordinary failure of a pod that never started."""
    return any(rule.is_about_pods and _matches(rule, pod, None) for _, rule in _rules_in(rules))


def _rules_in(rules: ErrorCategories) -> Iterator[tuple[str, CategoryRule]]:
    if rules.enabled:
        for category in rules.categories:
            yield from ((category.name, rule) for rule in category.rules)


def _matches(rule: CategoryRule, evidence: PodEvidence, condition: str | None) -> bool:
    """Whether a rule matches. One exit must pass all its exit tests; a process matches any container name."""
    of_whole_pod = None if condition == "OOMKilled" else condition
    named = (
        each
        for each in evidence.exits
        if each.container is None or rule.container_name in (None, each.container)
    )
    events = rule.on_pod_events
    return (
        (not rule.on_pod_error or (evidence.error != "" and rule.on_pod_error.match(evidence.error)))
        and (
            not events or any(events.match(each.type, each.reason, each.message) for each in evidence.events)
        )
        and any(_exit_matches(rule, each, of_whole_pod) for each in (*named, None))
    )


def _exit_matches(rule: CategoryRule, ended: Exit | None, of_whole_pod: str | None) -> bool:
    if not ended:
        needs_exit = rule.on_exit_codes or rule.on_termination_message
        return not needs_exit and (not rule.on_conditions or of_whole_pod in rule.on_conditions)
    return (
        (not rule.on_exit_codes or rule.on_exit_codes.match(ended.code))
        and (
            not rule.on_conditions
            or ended.condition in rule.on_conditions
            or of_whole_pod in rule.on_conditions
        )
        and (not rule.on_termination_message or rule.on_termination_message.match(ended.message))
    )
