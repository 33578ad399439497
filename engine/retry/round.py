"""Plans many failures at once, with one batched probe per gate."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.model import Model, Number
from mulligan.engine.retry.evaluation import Evaluation, RoundConfig, evaluate
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.scheduling.fit import FitQuery, FitResult, FleetView, check_fit
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.categories import OUT_OF_DISK
from mulligan.engine.spec.quantities import DISK, MEMORY

Gate = Literal["memory", "nodes", "unplaced"]
MOST_CALLS = 3
CALL_SECONDS = 5.0
QUEUE_SECONDS = 1.0
_PAUSE_SECONDS = 0.2
_RUNS_OUT: dict[str | None, str] = {"OOMKilled": MEMORY, OUT_OF_DISK: DISK}


def _class_of(query: FitQuery) -> Hashable:
    return query.queue, query.shape.key


class Probe:
    """One gate's queries. `open_queries` is what the next call should ask, or nothing."""

    def __init__(self, queries: Iterable[FitQuery]) -> None:
        self._open = {_class_of(query): query for query in queries}
        self.queries = list(self._open.values())
        self._fit_results: dict[Hashable, FitResult] = {}
        self.calls = 0

    @property
    def open_queries(self) -> list[FitQuery]:
        return list(self._open.values()) if self.calls < MOST_CALLS else []

    @property
    def pause_before_call(self) -> float:
        return _PAUSE_SECONDS * self.calls

    @property
    def answered(self) -> int:
        return len(self._fit_results)

    def record(self, fit_results: Sequence[FitResult | None]) -> None:
        """Record one call's answers, in the order asked. A failed call has none."""
        self.calls += 1
        for key, fit in zip(list(self._open), fit_results, strict=False):
            if fit:
                self._fit_results[key] = fit
                del self._open[key]

    def fit(self, query: FitQuery) -> FitResult | None:
        return self._fit_results.get(_class_of(query))


def answer_in_time(
    queries: Sequence[FitQuery], fleet: FleetView, clock: Callable[[], float]
) -> list[FitResult | None]:
    """Answer one call's queries. A budget per queue keeps its many shapes from using the others' time."""
    fit_results: list[FitResult | None] = []
    used: dict[str, float] = {}
    began = last = clock()
    for query in queries:
        if last - began >= CALL_SECONDS or used.get(query.queue, 0) >= QUEUE_SECONDS:
            fit_results.append(None)
            continue
        fit_results.append(check_fit(query, fleet))
        before, last = last, clock()
        used[query.queue] = used.get(query.queue, 0) + last - before
    return fit_results


class RoundInput(Model):
    format: Literal[1] = 1
    pool: str
    round_config: Annotated[RoundConfig, Field(alias="rulebook")]
    failures: Annotated[tuple[FailedAttempt, ...], Field(alias="cases")] = ()
    unplaced: tuple[FitQuery, ...] = ()


class RoundSummary(Model):
    id: str
    failures: int
    probe_calls: int
    probed_shapes: int
    decisions: dict[str, int]
    unplaced_shapes: int


class RoundDecision(Model):
    """One decision of a round, as operators see it. This is JSON that users read."""

    job: str
    attempt: int
    queue: str
    category: str
    decision: Decision
    policy: str | None
    memory_bytes: int
    delay_seconds: Number | None


class RoundResult(Model):
    format: Literal[1] = 1
    summary: RoundSummary
    plans: tuple[Plan, ...]
    # A result for each unplaced shape of the input, or None if the shape was not probed.
    unplaced: tuple[FitResult | None, ...]


class Round:
    """The planning of one round. The caller answers each probe from `probes` before it takes the next."""

    def __init__(self, work: RoundInput) -> None:
        self._work = work
        self._failures = {failed.job: failed for failed in work.failures}
        self._evaluations: dict[str, Evaluation] = {}
        self._plans: dict[str, Plan] = {}
        self._gates: list[Probe] = []
        self._unplaced = Probe(work.unplaced)

    def probes(self) -> Iterator[tuple[Gate, Probe]]:
        for job, failed in self._failures.items():
            self._evaluations[job] = evaluate(failed, self._work.round_config)
            self._plans[job] = self._evaluations[job].plan

        grown = {
            job: self._query(job)
            for job in self._retries()
            if self._grown_in(job, self._plans[job].params.shape)
        }
        yield "memory", (probe := self._gate(grown))
        for job, query in grown.items():
            self._apply_size_fit(job, probe.fit(query))

        moving = {
            job: self._query_of_moving(job)
            for job in self._retries()
            if self._evaluations[job].avoid_same_node
        }
        yield "nodes", (probe := self._gate(moving))
        for job, query in moving.items():
            self._apply_node_fit(job, query.shape, probe.fit(query))

        yield "unplaced", self._unplaced

    def result(self, round_id: str) -> RoundResult:
        return RoundResult(
            summary=RoundSummary(
                id=round_id,
                failures=len(self._failures),
                probe_calls=sum(probe.calls for probe in self._gates),
                probed_shapes=sum(probe.answered for probe in self._gates),
                decisions=Counter(plan.decision.value for plan in self._plans.values()),
                unplaced_shapes=len(self._work.unplaced),
            ),
            plans=tuple(plan.but(round=round_id or None) for plan in self._plans.values()),
            unplaced=tuple(self._unplaced.fit(query) for query in self._work.unplaced),
        )

    def decided(self, most: int) -> list[RoundDecision]:
        return [
            RoundDecision(
                job=plan.job,
                attempt=plan.attempt,
                queue=self._failures[plan.job].queue,
                category=self._failures[plan.job].failure.category,
                decision=plan.decision,
                policy=plan.policy,
                memory_bytes=plan.params.shape.memory,
                delay_seconds=plan.delay,
            )
            for plan in islice(self._plans.values(), most)
        ]

    def _retries(self) -> list[str]:
        return [job for job, plan in self._plans.items() if plan.decision is Decision.RETRY]

    def _grown_in(self, job: str, shape: Shape) -> set[str]:
        had = self._failures[job].params.shape.resources
        return {resource for resource, amount in shape.resources.items() if amount > had[resource]}

    def _gate(self, queries: dict[str, FitQuery]) -> Probe:
        self._gates.append(Probe(queries.values()))
        return self._gates[-1]

    def _query(self, job: str) -> FitQuery:
        return FitQuery(
            queue=self._failures[job].queue, shape=self._plans[job].params.shape.but(rather_avoid=())
        )

    def _query_of_moving(self, job: str) -> FitQuery:
        query = self._query(job)
        avoid = tuple(sorted({*query.shape.avoid, *self._failures[job].tried_nodes}))
        return query.but(shape=query.shape.but(avoid=avoid))

    def _apply_size_fit(self, job: str, fit: FitResult | None) -> None:
        if fit is None or fit.fits:
            return
        failed, shape = self._failures[job], self._plans[job].params.shape
        grown = self._grown_in(job, shape)
        ran_out = grown & {_RUNS_OUT.get(failed.failure.condition)} or grown
        cuts = {
            resource: most
            for resource, most in ((MEMORY, fit.most_memory), (DISK, fit.most_disk))
            if most and resource in self._evaluations[job].clamp_to_fit
        }
        for resource, most in cuts.items():
            cut = shape.with_amount(resource, most)
            if most >= failed.params.shape.resources[resource] and self._grown_in(job, cut) & ran_out:
                self._reshape(job, cut)
                return
        if cuts or not fit.may_wait:
            is_for_memory = MEMORY in ran_out
            self._fail(
                job,
                Decision.FAIL_MEMORY_UNSCHEDULABLE if is_for_memory else Decision.FAIL_DISK_UNSCHEDULABLE,
                fit,
            )

    def _apply_node_fit(self, job: str, moved: Shape, fit: FitResult | None) -> None:
        shape = self._plans[job].params.shape
        if self._evaluations[job].avoid_same_node == "prefer":
            self._reshape(job, shape.but(rather_avoid=moved.avoid if fit is None or fit.fits else ()))
        elif fit is None or fit.fits or fit.may_wait:
            self._reshape(job, moved)
        else:
            self._fail(job, Decision.FAIL_AFFINITY_UNSCHEDULABLE, fit)

    def _reshape(self, job: str, shape: Shape) -> None:
        plan = self._plans[job]
        self._plans[job] = plan.but(params=plan.params.but(shape=shape))

    def _fail(self, job: str, decision: Decision, fit: FitResult) -> None:
        plan = self._plans[job]
        self._plans[job] = final_plan(self._failures[job], decision, plan.policy, fit.message).but(
            rule=plan.rule
        )


def plan_now(work: RoundInput, fleet: FleetView) -> RoundResult:
    """Plan a round with the fleet at hand, so that no probe leaves the caller."""
    planning = Round(work)
    for _, probe in planning.probes():
        probe.record([check_fit(query, fleet) for query in probe.open_queries])
    return planning.result("")
