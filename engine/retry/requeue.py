"""Setbacks that are not the job's fault. They cost no budget, so no policy is asked."""

from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.job import StartWindow

MOST_RETURNS = 10
# A cluster's quota may be full for hours. These many take most of a day.
MOST_CLUSTER_RETURNS = 200
MOST_REQUESTED_REQUEUES = 100
MOST_PREEMPTIONS = 5
_AFTER_CLUSTER_RETURN = BackoffCurve(initial_delay=2, max_delay=300, jitter=0.25)
_AFTER_RETURN = BackoffCurve(initial_delay=1, max_delay=60)


def requeue(failed: FailedAttempt, delay: float = 0) -> Plan:
    return final_plan(failed, Decision.REQUEUE, None, None).but(delay=delay)


def after_request(failed: FailedAttempt, requests: int) -> Plan:
    if requests > MOST_REQUESTED_REQUEUES:
        message = f"A job may be requeued {MOST_REQUESTED_REQUEUES} times."
        return final_plan(failed, Decision.FAIL_RETURN_LIMIT, None, message)
    return requeue(failed)


def after_return(failed: FailedAttempt, in_a_row: int) -> Plan:
    if in_a_row > MOST_RETURNS:
        return final_plan(
            failed, Decision.FAIL_RETURN_LIMIT, None, f"Nodes handed it back {in_a_row} times in a row."
        )
    return requeue(failed, _AFTER_RETURN.delay(in_a_row - 1, failed.job) if in_a_row > 1 else 0)


def after_cluster_return(failed: FailedAttempt, in_a_row: int, by_node: str | None) -> Plan:
    if in_a_row > MOST_CLUSTER_RETURNS:
        return after_return(failed, in_a_row)
    shape = failed.params.shape
    if by_node:
        shape = shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, by_node})))
    return requeue(failed, _AFTER_CLUSTER_RETURN.delay(in_a_row, failed.job)).but(
        params=failed.params.but(shape=shape)
    )


def after_slow_start(failed: FailedAttempt, window: StartWindow) -> Plan:
    missed = failed.counts.slow_starts
    if missed >= window.limit:
        return final_plan(
            failed,
            Decision.FAIL_START_LIMIT,
            None,
            f"Its startWindow has a limit of {window.limit} requeues.",
        )
    current = failed.params.start_window
    longer = {"exponential": current * 2, "linear": current + window.initial, "none": current}[window.growth]
    return requeue(failed).but(
        params=failed.params.but(start_window=max(current, min(longer, window.max or LONGEST))),
        counts=failed.counts.but(slow_starts=missed + 1),
    )
