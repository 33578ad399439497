"""A failure as the policy engine sees it, and the engine's answer."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from mulligan.engine.model import Model
from mulligan.engine.retry.failure import Failure
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.policy import Backoff


class Decision(StrEnum):
    RETRY = "retry"
    REQUEUE = "requeue"
    FAIL_FAST = "fail_fast"
    FAIL_GLOBAL_LIMIT = "fail_global_limit"
    FAIL_RULE = "fail_rule"
    FAIL_DEFAULT = "fail_default"
    FAIL_POLICY_LIMIT = "fail_policy_limit"
    FAIL_RULE_LIMIT = "fail_rule_limit"
    FAIL_MUTATION_LIMIT = "fail_mutation_limit"
    FAIL_MEMORY_UNSCHEDULABLE = "fail_memory_unschedulable"
    FAIL_DISK_UNSCHEDULABLE = "fail_disk_unschedulable"
    FAIL_AFFINITY_UNSCHEDULABLE = "fail_affinity_unschedulable"
    FAIL_START_LIMIT = "fail_start_limit"
    FAIL_RETURN_LIMIT = "fail_return_limit"
    FAIL_WALLTIME = "fail_walltime"
    FAIL_REFUSED = "fail_refused"


class AttemptParams(Model):
    """What the next attempt gets: the spec with every mutation so far."""

    shape: Shape
    time_limit: float | None = None
    start_window: float = 300


class RetryCounts(Model):
    retries: int = 0
    delayed_retries: int = 0
    slow_starts: int = 0
    # The retries that each rule has given, by "policy#position".
    by_rule: dict[str, int] = Field(default_factory=dict)


class FailedAttempt(Model):
    job: str
    attempt: int
    queue: str
    template: str
    failure: Failure
    params: Annotated[AttemptParams, Field(alias="terms")]
    counts: Annotated[RetryCounts, Field(alias="spent")] = RetryCounts()
    tried_nodes: tuple[str, ...] = ()
    policy: str | None = None
    backoff: Backoff | None = None
    fail_fast: bool = False


class Plan(Model):
    job: str
    attempt: int
    decision: Decision
    params: Annotated[AttemptParams, Field(alias="terms")]
    counts: Annotated[RetryCounts, Field(alias="spent")]
    delay: float | None = None
    # The policy's own delay, if a cooldown lengthened it.
    own_delay: float | None = None
    policy: str | None = None
    rule: int | None = None
    retries_left: int | None = None
    message: str | None = None
    round: str | None = None


def final_plan(failed: FailedAttempt, decision: Decision, policy: str | None, message: str | None) -> Plan:
    return Plan(
        job=failed.job,
        attempt=failed.attempt,
        decision=decision,
        params=failed.params,
        counts=failed.counts,
        policy=policy,
        message=message,
    )
