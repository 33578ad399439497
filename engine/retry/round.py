"""Plans many failures at once, with one batched probe per gate."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from mulligan.engine.model import Model, Number
from mulligan.engine.retry.evaluation import Evaluation, Rulebook, evaluate
from mulligan.engine.retry.plan import Case, Decision, Plan, final_plan
from mulligan.engine.retry.probe import Probe
from mulligan.engine.scheduling.fit import FleetView, Question, Verdict, judge
from mulligan.engine.scheduling.shape import Shape

Gate = Literal["memory", "nodes", "unplaced"]


class RoundInput(Model):
    format: Literal[1] = 1
    pool: str
    rulebook: Rulebook
    cases: tuple[Case, ...] = ()
    unplaced: tuple[Question, ...] = ()


class RoundSummary(Model):
    id: str
    failures: int
    probe_calls: int
    probed_shapes: int
    decisions: dict[str, int]
    unplaced_shapes: int


class Ruling(Model):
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
    # One for each unplaced shape of the input. None was not probed.
    unplaced: tuple[Verdict | None, ...]


class Round:
    """The caller answers each probe that `probes` yields before it takes the next."""

    def __init__(self, work: RoundInput) -> None:
        self._work = work
        self._cases = {case.job: case for case in work.cases}
        self._evaluations: dict[str, Evaluation] = {}
        self._plans: dict[str, Plan] = {}
        self._gates: list[Probe] = []
        self._unplaced = Probe(work.unplaced)

    def probes(self) -> Iterator[tuple[Gate, Probe]]:
        for job, case in self._cases.items():
            self._evaluations[job] = evaluate(case, self._work.rulebook)
            self._plans[job] = self._evaluations[job].plan

        grown = {job: self._question(job) for job in self._retries() if self._has_grown(job)}
        yield "memory", (probe := self._gate(grown))
        for job, question in grown.items():
            self._apply_memory_verdict(job, probe.verdict(question))

        moving = {
            job: self._question_of_moving(job)
            for job in self._retries()
            if self._evaluations[job].avoid_same_node
        }
        yield "nodes", (probe := self._gate(moving))
        for job, question in moving.items():
            self._apply_node_verdict(job, question.shape, probe.verdict(question))

        yield "unplaced", self._unplaced

    def result(self, round_id: str) -> RoundResult:
        return RoundResult(
            summary=RoundSummary(
                id=round_id,
                failures=len(self._cases),
                probe_calls=sum(probe.calls for probe in self._gates),
                probed_shapes=sum(probe.answered for probe in self._gates),
                decisions=Counter(plan.decision.value for plan in self._plans.values()),
                unplaced_shapes=len(self._work.unplaced),
            ),
            plans=tuple(plan.but(round=round_id or None) for plan in self._plans.values()),
            unplaced=tuple(self._unplaced.verdict(question) for question in self._work.unplaced),
        )

    def rulings(self, most: int) -> list[Ruling]:
        return [
            Ruling(
                job=plan.job,
                attempt=plan.attempt,
                queue=self._cases[plan.job].queue,
                category=self._cases[plan.job].failure.category,
                decision=plan.decision,
                policy=plan.policy,
                memory_bytes=plan.terms.shape.memory,
                delay_seconds=plan.delay,
            )
            for plan in islice(self._plans.values(), most)
        ]

    def _retries(self) -> list[str]:
        return [job for job, plan in self._plans.items() if plan.decision is Decision.RETRY]

    def _has_grown(self, job: str) -> bool:
        return self._plans[job].terms.shape.memory > self._cases[job].terms.shape.memory

    def _gate(self, questions: dict[str, Question]) -> Probe:
        self._gates.append(Probe(questions.values()))
        return self._gates[-1]

    def _question(self, job: str) -> Question:
        return Question(queue=self._cases[job].queue, shape=self._plans[job].terms.shape.but(rather_avoid=()))

    def _question_of_moving(self, job: str) -> Question:
        question = self._question(job)
        avoid = tuple(sorted({*question.shape.avoid, *self._cases[job].tried_nodes}))
        return question.but(shape=question.shape.but(avoid=avoid))

    def _apply_memory_verdict(self, job: str, verdict: Verdict | None) -> None:
        if verdict is None or verdict.fits:
            return
        most = verdict.most_memory if self._evaluations[job].clamp_to_fit else None
        if most and most > self._cases[job].terms.shape.memory:
            self._reshape(job, self._plans[job].terms.shape.with_memory(most))
        elif most or not verdict.may_wait:
            self._fail(job, Decision.FAIL_MEMORY_UNSCHEDULABLE, verdict)

    def _apply_node_verdict(self, job: str, moved: Shape, verdict: Verdict | None) -> None:
        shape = self._plans[job].terms.shape
        if self._evaluations[job].avoid_same_node == "prefer":
            self._reshape(job, shape.but(rather_avoid=moved.avoid if verdict is None or verdict.fits else ()))
        elif verdict is None or verdict.fits or verdict.may_wait:
            self._reshape(job, moved)
        else:
            self._fail(job, Decision.FAIL_AFFINITY_UNSCHEDULABLE, verdict)

    def _reshape(self, job: str, shape: Shape) -> None:
        plan = self._plans[job]
        self._plans[job] = plan.but(terms=plan.terms.but(shape=shape))

    def _fail(self, job: str, decision: Decision, verdict: Verdict) -> None:
        plan = self._plans[job]
        self._plans[job] = final_plan(self._cases[job], decision, plan.policy, verdict.message).but(
            rule=plan.rule
        )


def plan_now(work: RoundInput, fleet: FleetView) -> RoundResult:
    """A round with the fleet at hand, so no probe leaves the caller."""
    planning = Round(work)
    for _, probe in planning.probes():
        probe.record([judge(question, fleet) for question in probe.open_questions])
    return planning.result("")
