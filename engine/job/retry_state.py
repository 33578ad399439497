"""What a job carries from one attempt to the next, and the endings that it handles without a policy."""

from itertools import takewhile

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.job.attempt_record import size_reached
from mulligan.engine.job.envelope import Progress
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.job.walltimes import after_walltime, least_seconds
from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.job import JobSpec, StartWindow
from mulligan.engine.spec.quantities import MEMORY, describe_memory

MOST_RETURNS = 10
# A cluster's quota may be full for hours. These many take most of a day.
MOST_CLUSTER_RETURNS = 200
MOST_REQUESTED_REQUEUES = 100
MOST_PREEMPTIONS = 5
MOST_MISSING_INPUTS = 5
MOST_FULL_DISKS = 5
_AFTER_CLUSTER_RETURN = BackoffCurve(initial_delay=2, max_delay=300, jitter=0.25)
_AFTER_RETURN = BackoffCurve(initial_delay=1, max_delay=60)
# By the first delay's end the node has made room, or says that it has none.
_AFTER_FULL_DISK = BackoffCurve(initial_delay=6, max_delay=60)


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
    delay = _AFTER_CLUSTER_RETURN.delay(in_a_row, failed.job)
    return _requeue_elsewhere(failed, by_node, delay) if by_node else requeue(failed, delay)


def after_missing_input(failed: FailedAttempt, in_a_row: int, node: str) -> Plan:
    if in_a_row > MOST_MISSING_INPUTS:
        message = f"None of its last {in_a_row} attempts saw its input. Check that the nodes mount it."
        return final_plan(failed, Decision.FAIL_RETURN_LIMIT, None, message)
    return _requeue_elsewhere(failed, node)


def after_full_disk(failed: FailedAttempt, times: int, node: str) -> Plan:
    if times > MOST_FULL_DISKS:
        message = f"It has met a full disk {times} times. Give it and the jobs beside it a `disk`."
        return final_plan(failed, Decision.FAIL_RETURN_LIMIT, None, message)
    return _requeue_elsewhere(failed, node, _AFTER_FULL_DISK.delay(times, failed.job))


def _requeue_elsewhere(failed: FailedAttempt, node: str, delay: float = 0) -> Plan:
    shape = failed.params.shape
    shape = shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, node})))
    return requeue(failed, delay).but(params=failed.params.but(shape=shape))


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


class RetryState:
    """A job's retry state, whose fields are those of `Progress`."""

    def __init__(self, spec: JobSpec, progress: Progress) -> None:
        self._spec = spec
        # A stored shape may not say whether it needs a store, or which runtime.
        shape = progress.params.shape.but(needs_store=spec.needs_store, needs_runtime=spec.needs_runtime)
        self.params = progress.params.but(shape=shape)
        self.counts, self.sizing = progress.counts, progress.sizing
        self.tried_nodes, self.returns = progress.tried_nodes, progress.returns
        self.keeps_request = progress.keeps_request
        # A limit that was set while a round had the old one.
        self._unplanned_time_limit: float | None = None

    def set_time_limit(self, seconds: float, *, is_being_planned: bool) -> None:
        self.params = self.params.but(time_limit=seconds)
        self._unplanned_time_limit = seconds if is_being_planned else None

    def shape_to_ask_for(self, record: JobRecord) -> Shape:
        shape = self.params.shape.but(least_seconds=least_seconds(record))
        unwilling = {node for node in self.returns if self.returns.count(node) > 1}
        return shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, *unwilling})), sizing=self.sizing)

    def preemptible(self, record: JobRecord) -> bool | None:
        """Whether the job may be preempted. None leaves that to the job's queue."""
        times = sum(each.subcategory == Ending.PREEMPTED for each in record.attempts)
        return False if self._spec.fail_fast or times >= MOST_PREEMPTIONS else self._spec.preemptible or None

    def growth_reason(self, record: JobRecord) -> str | None:
        last = record.attempts[-1] if record.attempts else None
        if last and last.decision not in (Decision.RETRY, Decision.REQUEUE):
            is_changed = self.params.shape.memory != last.memory_bytes
            return f"Changed from {describe_memory(last.memory_bytes)} by `retry`." if is_changed else None
        if (
            last
            and last.policy
            and self._spec.resources[MEMORY] != self.params.shape.memory > last.memory_bytes
        ):
            return f"Grown from {describe_memory(size_reached(last))} by policy {last.policy}."
        return None

    def plan_without_policy(self, record: JobRecord, outcome: Outcome, node: str) -> Plan | None:
        """Plan what follows a setback. Return None if the failure is the job's own, for its policy."""
        assert outcome.failure
        failed = self._failed_attempt(record, outcome.failure)
        if outcome.returned_by:
            returned = takewhile(lambda each: each.subcategory == Ending.RETURNED, reversed(record.attempts))
            return after_cluster_return(
                failed, len(list(returned)), node if outcome.returned_by == "node" else None
            )
        self.returns = (*self.returns, node) if outcome.ending is Ending.RETURNED else ()
        granted, reached = record.attempts[-1].memory_bytes, size_reached(record.attempts[-1])
        if record.attempts[-1].is_elastic and outcome.ending in (Ending.OOM, Ending.RECLAIMED):
            self.keeps_request = True
        match outcome.ending:
            case Ending.DRAINED | Ending.RECLAIMED | Ending.PREEMPTED | Ending.OUT_OF_TOUCH:
                return requeue(failed)
            case Ending.WALLTIME:
                return after_walltime(failed, record)
            case Ending.REQUEUED:
                return after_request(
                    failed, sum(each.subcategory == Ending.REQUEUED for each in record.attempts)
                )
            case Ending.RETURNED:
                return after_return(failed, len(self.returns))
            case Ending.MISSING_INPUT:
                earlier = takewhile(
                    lambda each: (
                        (each.subcategory, each.decision) == (Ending.MISSING_INPUT, Decision.REQUEUE)
                    ),
                    reversed(record.attempts[:-1]),
                )
                return after_missing_input(failed, len(list(earlier)) + 1, node)
            # Its command has run and failed, so a job that must not run twice ends.
            case Ending.DISK_FULL if not self._spec.fail_fast:
                this_life = takewhile(
                    lambda each: each.decision in (Decision.RETRY, Decision.REQUEUE),
                    reversed(record.attempts[:-1]),
                )
                return after_full_disk(
                    failed, sum(each.subcategory == Ending.DISK_FULL for each in this_life) + 1, node
                )
            case Ending.REFUSED:
                return final_plan(failed, Decision.FAIL_REFUSED, None, None)
            case Ending.START_TIMEOUT:
                return after_slow_start(failed, self._spec.start_window)
            case Ending.OOM if (record.attempts[-1].memory_limit_bytes or granted) < granted:
                # The attempt's small booking had put it on a node that could not hold its request.
                return requeue(failed)
            case Ending.OOM if self.sizing and reached < self.params.shape.memory:
                self.sizing = self.sizing.after_miss(reached)
                return requeue(failed)
        return None

    def refer_to_policy(self, record: JobRecord, failure: Failure, node: str) -> FailedAttempt:
        self.tried_nodes = tuple(dict.fromkeys((*self.tried_nodes, node)))
        # A size learned downwards may be what broke the job, so a retry gets at least the request.
        last = record.attempts[-1]
        had = size_reached(last) if failure.condition == "OOMKilled" else last.memory_bytes
        memory = max(self.params.shape.memory, had)
        self.params = self.params.but(shape=self.params.shape.with_memory(memory))
        return self._failed_attempt(record, failure)

    def end_learned_sizing(self, plan: Plan, last: Attempt) -> None:
        """Hand sizing to the policy. A first move to another node keeps its size, to test the node."""
        shape, kept = plan.params.shape, None
        only_moves = (
            last.node in shape.avoid + shape.rather_avoid and shape.memory == self.params.shape.memory
        )
        if self.sizing and not self.counts.retries and only_moves and last.memory_bytes < shape.memory:
            kept = self.sizing.but(pinned=last.memory_bytes)
        self.sizing = kept

    def apply(self, plan: Plan) -> None:
        self.params, self.counts = plan.params, plan.counts
        if self._unplanned_time_limit:
            self.set_time_limit(self._unplanned_time_limit, is_being_planned=False)

    def _failed_attempt(self, record: JobRecord, failure: Failure) -> FailedAttempt:
        return FailedAttempt(
            job=record.id,
            attempt=len(record.attempts),
            queue=record.queue,
            template=self._spec.template_name,
            failure=failure,
            params=self.params,
            counts=self.counts,
            tried_nodes=self.tried_nodes,
            policy=self._spec.retry_policy,
            backoff=self._spec.backoff,
            fail_fast=self._spec.fail_fast,
        )
