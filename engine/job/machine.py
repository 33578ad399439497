"""One job's life: it asks, runs, fails, is planned, sleeps, and asks again."""

from enum import Enum, auto

from mulligan.engine.job.ending import deciding_rank, ended
from mulligan.engine.job.envelope import Envelope, Progress
from mulligan.engine.job.orders import AttemptId, Order, Outcome
from mulligan.engine.job.record import Attempt, JobRecord, Replica, State
from mulligan.engine.model import moment
from mulligan.engine.pool.messages import Answer, Ask, Failed, Grant, Idle, Notice, Planned, Running
from mulligan.engine.retry.delay import Schedule
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.plan import Case, Decision, Plan, Terms, final_plan
from mulligan.engine.scheduling.shape import Shape
from mulligan.engine.spec.job import JobSpec

MOST_RETURNS = 10
UNSCHEDULABLE = "unschedulable"
_MOST_REPLICAS_RECORDED = 2_500
_AFTER_RETURN = Schedule(initial_delay=1, max_delay=60)
_AFTER_FULL_POOL = Schedule(initial_delay=30, max_delay=600, jitter=0.5)
# A pool that was terminated has lost our message, and nothing tells us so.
_REMINDERS = Schedule(initial_delay=900, max_delay=7200, jitter=0.3)


class Phase(Enum):
    ASKING = auto()
    RUNNING = auto()
    PLANNING = auto()
    SLEEPING = auto()
    ENDED = auto()


def first_terms(spec: JobSpec) -> Terms:
    shape = Shape(
        resources=spec.resources,
        replicas=spec.replicas,
        selector=spec.node_selector,
        tolerations=spec.tolerations,
        needs_containers=spec.image is not None,
    )
    return Terms(shape=shape, time_limit=spec.time_limit)


def first_record(job_id: str, envelope: Envelope, now: float) -> JobRecord:
    spec = envelope.spec
    return JobRecord(
        id=job_id,
        name=spec.name,
        index=envelope.index,
        queue=spec.queue,
        job_set_id=spec.job_set_id or job_id,
        priority=spec.priority,
        submitted_at=envelope.submitted_at or moment(int(now * 1000) / 1000),
    )


class Job:
    def __init__(self, job_id: str, envelope: Envelope, now: float) -> None:
        self._envelope = envelope
        self._spec = envelope.spec
        progress = envelope.progress or Progress(
            record=first_record(job_id, envelope, now), terms=first_terms(self._spec)
        )
        self.record = progress.record
        self._terms, self._spent, self._sequence = progress.terms, progress.spent, progress.sequence
        self._tried_nodes, self._returns = progress.tried_nodes, progress.returns
        self.phase = Phase.ASKING
        self.has_news = True
        self.wake_at: float | None = None
        self.stop_as: Ending | None = None
        self.outcomes: dict[int, Outcome] = {}
        self._grant: Grant | None = None
        self._case: Case | None = None
        self._reminders = self._refusals = 0

    def continuation(self) -> Envelope:
        assert self.phase is Phase.ASKING
        progress = Progress(
            record=self.record,
            terms=self._terms,
            spent=self._spent,
            tried_nodes=self._tried_nodes,
            returns=self._returns,
            sequence=self._sequence,
        )
        return self._envelope.but(progress=progress)

    def statement(self, now: float) -> Ask | Running | Failed | Idle:
        """Sequence numbers follow the clock, so they also grow across jobs that reuse an id."""
        self.has_news = False
        self._sequence = sequence = max(self._sequence + 1, int(now * 1000))
        job, queue, job_set, attempt = (
            self.record.id,
            self.record.queue,
            self.record.job_set_id,
            self._attempt,
        )
        if self.phase in (Phase.ASKING, Phase.PLANNING):
            self._reminders += 1
            self.wake_at = now + _REMINDERS.delay(self._reminders, job)
        match self.phase:
            case Phase.ASKING:
                return Ask(
                    job=job,
                    sequence=sequence,
                    attempt=attempt,
                    queue=queue,
                    job_set=job_set,
                    shape=self._shape_to_ask_for(),
                    priority=self.record.priority,
                    age=round(self.record.submitted_at.timestamp() * 1000) * 1000 + self._envelope.position,
                )
            case Phase.RUNNING if self._grant:
                return Running(
                    job=job,
                    sequence=sequence,
                    attempt=attempt,
                    queue=queue,
                    job_set=job_set,
                    resources=self._terms.shape.resources,
                    seats=self._grant.seats,
                )
            case Phase.PLANNING if self._case:
                return Failed(job=job, sequence=sequence, attempt=attempt, case=self._case)
        return Idle(job=job, sequence=sequence, attempt=attempt)

    def hear(self, answer: Answer, now: float) -> None:
        current = answer.attempt == self._attempt
        match answer:
            case Grant() if current and self.phase is Phase.ASKING:
                self._begin(answer, now)
            case Grant() if answer != self._grant or self.phase is not Phase.RUNNING:
                # The pool may have booked capacity that we will not use.
                self.has_news = True
            case Planned() if current and self.phase is Phase.PLANNING:
                self._follow(answer.plan, now)
            case Notice(kind="cancel"):
                self.cancel()
            case Notice(kind="drain") if current and self.phase is Phase.RUNNING:
                self.stop_as = self.stop_as or Ending.DRAINED
            case Notice(kind="drain") if current and self.phase is Phase.ASKING:
                # This overtook the grant that it revokes.
                self._enter(Phase.SLEEPING, State.QUEUED, wake_at=now)
            case Notice() if current and self.phase is Phase.ASKING:
                self._hear_of_waiting(answer, now)

    def wake(self) -> None:
        """The time in `wake_at` has come."""
        if self.phase is Phase.SLEEPING:
            self._enter(Phase.ASKING, State.QUEUED)
        self.has_news = True

    def cancel(self) -> None:
        if self.phase is Phase.RUNNING:
            self.stop_as = Ending.CANCELLED
        elif self.phase is not Phase.ENDED:
            self._enter(Phase.ENDED, State.CANCELLED)

    def reprioritize(self, priority: float) -> None:
        if self.phase is not Phase.ENDED and priority != self.record.priority:
            self.record = self.record.but(priority=priority)
            self.has_news |= self.phase is Phase.ASKING

    def orders(self) -> list[Order]:
        grant = self._grant
        assert grant
        return [
            Order(
                id=AttemptId(
                    job=self.record.id, submitted_at=self.record.submitted_at, number=grant.attempt, rank=rank
                ),
                pool=self._envelope.pool,
                spec=self._spec,
                index=self._envelope.index,
                caller=self._envelope.caller,
                node=seat.node,
                agent=agent,
                resources=self._terms.shape.resources,
                gpus=seat.gpus,
                first_address=grant.first_address,
                time_limit=self._terms.time_limit,
                config_version=grant.config_version,
                node_lost_after=grant.node_lost_after,
            )
            for rank, (seat, agent) in enumerate(zip(grant.seats, grant.agents, strict=True))
        ]

    def replica_ended(self, rank: int, outcome: Outcome, now: float) -> None:
        assert self._grant
        self.outcomes[rank] = outcome.but(finished_at=outcome.finished_at or moment(now))
        if outcome.failure:
            self.stop_as = self.stop_as or Ending.ABANDONED
        if len(self.outcomes) == len(self._grant.seats):
            self._finish([seat.node for seat in self._grant.seats], now)

    @property
    def _attempt(self) -> int:
        return len(self.record.attempts) + (self.phase is Phase.ASKING)

    def _shape_to_ask_for(self) -> Shape:
        shape = self._terms.shape
        unwilling = {node for node in self._returns if self._returns.count(node) > 1}
        return shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, *unwilling})))

    def _enter(
        self,
        phase: Phase,
        state: State,
        *,
        reason: str | None = None,
        message: str | None = None,
        wake_at: float | None = None,
    ) -> None:
        self.phase, self.wake_at, self._reminders = phase, wake_at, 0
        self.record = self.record.but(state=state, reason=reason, message=message)
        self.has_news = True

    def _hear_of_waiting(self, notice: Notice, now: float) -> None:
        if notice.kind == "unschedulable":
            self._enter(Phase.ENDED, State.FAILED, reason=UNSCHEDULABLE, message=notice.message)
        elif notice.kind == "full":
            self._refusals += 1
            self.wake_at = now + _AFTER_FULL_POOL.delay(self._refusals, self.record.id)
            self.record = self.record.but(message="The pool is full, so the job waits outside it.")
        else:
            self.record = self.record.but(message=f"{notice.message} It waits for a node that fits.")

    def _begin(self, grant: Grant, now: float) -> None:
        replicas = tuple(Replica(rank=rank, node=seat.node) for rank, seat in enumerate(grant.seats))
        attempt = Attempt(
            number=grant.attempt,
            node=grant.seats[0].node,
            memory_bytes=self._terms.shape.memory,
            time_limit_seconds=self._terms.time_limit,
            started_at=moment(now),
            replicas=replicas if len(replicas) > 1 else None,
        )
        attempts = [*self.record.attempts, attempt]
        if (oldest := len(attempts) - 1 - _MOST_REPLICAS_RECORDED // len(replicas)) >= 0:
            attempts[oldest] = attempts[oldest].but(replicas=None)
        self.record = self.record.but(attempts=tuple(attempts))
        self._grant, self.outcomes, self.stop_as, self._refusals = grant, {}, None, 0
        self._enter(Phase.RUNNING, State.RUNNING)
        self.has_news = False

    def _finish(self, nodes: list[str], now: float) -> None:
        rank = deciding_rank(self.outcomes)
        outcome, node = self.outcomes[rank], nodes[rank]
        self._amend(ended(self.record.attempts[-1], self.outcomes, rank, node))
        if all((each.ending, each.exit_code) == (Ending.EXITED, 0) for each in self.outcomes.values()):
            self._enter(Phase.ENDED, State.SUCCEEDED)
            return
        if self.stop_as is Ending.CANCELLED or not outcome.failure:
            self._enter(Phase.ENDED, State.CANCELLED)
            return
        self._returns = (*self._returns, node) if outcome.ending is Ending.RETURNED else ()
        costs_budget = outcome.ending not in (Ending.RETURNED, Ending.DRAINED)
        if costs_budget and node not in self._tried_nodes:
            self._tried_nodes += (node,)
        self._case = Case(
            job=self.record.id,
            attempt=self._attempt,
            queue=self.record.queue,
            failure=outcome.failure,
            terms=self._terms,
            spent=self._spent,
            tried_nodes=self._tried_nodes,
            policy=self._spec.retry_policy,
            backoff=self._spec.backoff,
            fail_fast=self._spec.fail_fast,
        )
        if costs_budget:
            self._enter(Phase.PLANNING, State.BACKOFF)
        else:
            self._follow(self._requeue(self._case), now)
            self.has_news = True

    def _requeue(self, case: Case) -> Plan:
        returns = len(self._returns)
        if returns > MOST_RETURNS:
            return final_plan(
                case, Decision.FAIL_RETURN_LIMIT, None, f"Nodes handed it back {returns} times in a row."
            )
        delay = _AFTER_RETURN.delay(returns - 1, case.job) if returns > 1 else 0
        return final_plan(case, Decision.REQUEUE, None, None).but(delay=delay)

    def _follow(self, plan: Plan, now: float) -> None:
        last = self.record.attempts[-1]
        self._amend(
            last.but(decision=plan.decision, delay_seconds=plan.delay, policy=plan.policy, round=plan.round)
        )
        self._terms, self._spent = plan.terms, plan.spent
        if plan.decision not in (Decision.RETRY, Decision.REQUEUE):
            message = " ".join(filter(None, (last.message, plan.message)))
            self._enter(Phase.ENDED, State.FAILED, reason=plan.decision.value, message=message)
        elif plan.delay:
            self._enter(Phase.SLEEPING, State.BACKOFF, wake_at=now + plan.delay)
        else:
            self._enter(Phase.ASKING, State.QUEUED)

    def _amend(self, last: Attempt) -> None:
        self.record = self.record.but(attempts=(*self.record.attempts[:-1], last))
