"""Setbacks that are not the job's fault. They cost no budget, so no policy is asked."""

from mulligan.engine.retry.delay import Schedule
from mulligan.engine.retry.plan import Case, Decision, Plan, final_plan
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.job import StartWindow

MOST_RETURNS = 10
# A cluster's quota may be full for hours. These many take most of a day.
MOST_REBUFFS = 200
_AFTER_REBUFF = Schedule(initial_delay=2, max_delay=300, jitter=0.25)
_AFTER_RETURN = Schedule(initial_delay=1, max_delay=60)


def requeue(case: Case, delay: float = 0) -> Plan:
    return final_plan(case, Decision.REQUEUE, None, None).but(delay=delay)


def after_return(case: Case, in_a_row: int) -> Plan:
    if in_a_row > MOST_RETURNS:
        return final_plan(
            case, Decision.FAIL_RETURN_LIMIT, None, f"Nodes handed it back {in_a_row} times in a row."
        )
    return requeue(case, _AFTER_RETURN.delay(in_a_row - 1, case.job) if in_a_row > 1 else 0)


def after_rebuff(case: Case, in_a_row: int, by_node: str | None) -> Plan:
    if in_a_row > MOST_REBUFFS:
        return after_return(case, in_a_row)
    shape = case.terms.shape
    if by_node:
        shape = shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, by_node})))
    return requeue(case, _AFTER_REBUFF.delay(in_a_row, case.job)).but(terms=case.terms.but(shape=shape))


def after_slow_start(case: Case, window: StartWindow) -> Plan:
    missed = case.spent.slow_starts
    if missed >= window.limit:
        return final_plan(
            case, Decision.FAIL_START_LIMIT, None, f"Its startWindow has a limit of {window.limit} requeues."
        )
    current = case.terms.start_window
    longer = {"exponential": current * 2, "linear": current + window.initial, "none": current}[window.growth]
    return requeue(case).but(
        terms=case.terms.but(start_window=max(current, min(longer, window.max or LONGEST))),
        spent=case.spent.but(slow_starts=missed + 1),
    )
