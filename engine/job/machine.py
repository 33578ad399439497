"""One job's life: it asks, runs, fails, is planned, sleeps, and asks again."""

from enum import Enum, auto
from itertools import takewhile

from mulligan.engine.job.attempt_record import deciding_rank, ended
from mulligan.engine.job.attempt_report import pack_report, report_of
from mulligan.engine.job.dependencies import DEPENDENCY_FAILED, DependencyWait, PredecessorEnded
from mulligan.engine.job.envelope import Envelope, Progress
from mulligan.engine.job.initial_state import first_params, first_record
from mulligan.engine.job.node_messages import AttemptId, AttemptRequest, Outcome
from mulligan.engine.job.pack import PackedRun, PackRecord, rest_of
from mulligan.engine.job.record import Attempt, JobRecord, Replica
from mulligan.engine.job.state import State
from mulligan.engine.learning.report import AttemptReport, AttemptResult
from mulligan.engine.model import moment
from mulligan.engine.pool.messages import Answer, Ask, CoolDown, Failed, Grant, Idle, Notice, Planned, Running
from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.retry.requeue import after_cluster_return, after_return, after_slow_start, requeue
from mulligan.engine.scheduling.bookings import Seat
from mulligan.engine.scheduling.shape import Shape, Sizing
from mulligan.engine.spec.quantities import MEMORY, describe_memory

UNSCHEDULABLE = "unschedulable"
_MOST_REPLICAS_RECORDED = 2_500
_AFTER_FULL_POOL = BackoffCurve(initial_delay=30, max_delay=600, jitter=0.5)
# In case a new pool's resync missed the job.
_REMINDERS = BackoffCurve(initial_delay=900, max_delay=7200, jitter=0.3)


class Phase(Enum):
    AWAITING = auto()
    ASKING = auto()
    RUNNING = auto()
    PLANNING = auto()
    SLEEPING = auto()
    ENDED = auto()


class JobMachine:
    def __init__(self, job_id: str, envelope: Envelope, now: float) -> None:
        self._envelope = envelope
        self._spec = envelope.spec
        progress = envelope.progress or Progress(
            record=first_record(job_id, envelope, now),
            params=first_params(self._spec),
            sizing=Sizing(template=self._spec.template_name),
            awaited=envelope.predecessors,
        )
        self.record = progress.record
        self._params, self._counts, self._sequence = progress.params, progress.counts, progress.sequence
        self._tried_nodes, self._returns = progress.tried_nodes, progress.returns
        self._sizing, self._slept = progress.sizing, progress.slept
        # When a cooldown began to hold the job, and the delay that it would have had without.
        self._cooling: tuple[float, float] | None = None
        self._report: AttemptReport | None = None
        self.phase = Phase.ASKING
        self.has_news = True
        self.wake_at: float | None = None
        self.stop_as: Ending | None = None
        self.outcomes: dict[int, Outcome] = {}
        # Since the attempt began.
        self.deleted_nodes: set[str] = set()
        self._grant: Grant | None = None
        self._failed: FailedAttempt | None = None
        self._reminders = self._refusals = 0
        self.awaiting = DependencyWait(progress.awaited)
        if self.awaiting.jobs:
            self._follow_predecessors()
        self._packed = progress.packed
        if envelope.packed_run and not envelope.progress:
            self._adopt(envelope.packed_run, now)

    @property
    def whole_record(self) -> JobRecord:
        """A pack's also has its indices' attempts."""
        if not (pack := self._envelope.pack):
            return self.record
        return PackRecord(**dict(self.record), first=pack.first, count=pack.count, runs=self._packed)

    @property
    def progress(self) -> Progress:
        return Progress(
            record=self.record,
            params=self._params,
            counts=self._counts,
            tried_nodes=self._tried_nodes,
            returns=self._returns,
            sizing=self._sizing,
            slept=self._slept,
            sequence=self._sequence,
            awaited=tuple(self.awaiting.jobs),
            packed=self._packed,
        )

    @property
    def has_just_asked(self) -> bool:
        """Its last statement was an ask, and no reminder of one."""
        return self.phase is Phase.ASKING and self._reminders == 1

    def statement(self, now: float) -> Ask | Running | Failed | Idle:
        report, self._report = self._report, None
        return self._state(now).but(report=report)

    def _state(self, now: float) -> Ask | Running | Failed | Idle:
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
                    template=self._spec.template_name,
                    policy=self._spec.retry_policy,
                    slept=self._slept,
                    age=round(self.record.submitted_at.timestamp() * 1000) * 1000 + self._envelope.position,
                )
            case Phase.RUNNING if self._grant:
                return Running(
                    job=job,
                    sequence=sequence,
                    attempt=attempt,
                    queue=queue,
                    job_set=job_set,
                    resources=self._params.shape.with_memory(self._grant.memory).resources,
                    seats=self._grant.seats,
                )
            case Phase.PLANNING if self._failed:
                return Failed(job=job, sequence=sequence, attempt=attempt, failed=self._failed)
        return Idle(job=job, sequence=sequence, attempt=attempt)

    def handle(self, answer: Answer, now: float) -> None:
        current = answer.attempt == self._attempt
        match answer:
            case Grant() if current and self.phase is Phase.ASKING:
                self._begin(answer, now)
            case Grant() if answer != self._grant or self.phase is not Phase.RUNNING:
                # The pool may have booked capacity that we will not use.
                self.has_news = True
            case Planned() if current and self.phase is Phase.PLANNING:
                self._sizing = self._sizing_after(answer.plan)
                self._follow(answer.plan, now)
            case CoolDown() if current and self.phase is Phase.ASKING:
                self._lengthen_delay(answer.delay)
                self._sleep(answer.delay, 0, now)
            case Notice(kind="cancel"):
                self.cancel()
            case Notice(kind="drain") if current and self.phase is Phase.RUNNING:
                self.stop_as = self.stop_as or Ending.DRAINED
            case Notice(kind="drain") if current and self.phase is Phase.ASKING:
                # This overtook the grant that it revokes.
                self._enter(Phase.SLEEPING, State.QUEUED, wake_at=now)
            case Notice() if current and self.phase is Phase.ASKING:
                self._handle_notice(answer, now)

    def handle_predecessor(self, ended: PredecessorEnded) -> None:
        if self.phase is Phase.AWAITING:
            self.awaiting.handle(ended)
            self._follow_predecessors()

    def wake(self) -> None:
        """The time in `wake_at` has come."""
        if self.phase is Phase.SLEEPING:
            self._enter(Phase.ASKING, State.QUEUED)
        self.has_news = True

    def restate(self) -> None:
        """For a pool that has lost its state."""
        self.has_news |= self.phase in (Phase.ASKING, Phase.RUNNING, Phase.PLANNING)

    def cancel(self) -> None:
        if self.phase is Phase.RUNNING:
            self.stop_as = Ending.CANCELLED
        elif self.phase is not Phase.ENDED:
            self._enter(Phase.ENDED, State.CANCELLED)

    def reprioritize(self, priority: float) -> None:
        if self.phase is not Phase.ENDED and priority != self.record.priority:
            self.record = self.record.but(priority=priority)
            self.has_news |= self.phase is Phase.ASKING

    def end_cooldown(self, templates: list[str], now: float) -> None:
        if self.phase is Phase.SLEEPING and self._cooling and self._spec.template_name in templates:
            (since, own_delay), self._cooling = self._cooling, None
            self.wake_at = max(now, since + own_delay)
            self._lengthen_delay(self.wake_at - since - self._slept)
            self._slept = 0
            self.record = self.record.but(message=None)

    def requests(self) -> list[AttemptRequest]:
        grant = self._grant
        assert grant
        return [
            AttemptRequest(
                id=AttemptId(
                    job=self.record.id, submitted_at=self.record.submitted_at, number=grant.attempt, rank=rank
                ),
                pool=self._envelope.pool,
                spec=self._spec,
                index=self._envelope.index,
                caller=self._envelope.caller,
                signature=self._envelope.signature,
                pack=self._envelope.pack and rest_of(self._envelope.pack, self._packed),
                node=seat.node,
                agent=agent,
                resources=self._params.shape.with_memory(grant.memory).resources,
                start_window=self._params.start_window,
                gpus=seat.gpus,
                first_address=grant.first_address,
                time_limit=self._params.time_limit,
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
        shape = self._params.shape
        unwilling = {node for node in self._returns if self._returns.count(node) > 1}
        return shape.but(rather_avoid=tuple(sorted({*shape.rather_avoid, *unwilling})), sizing=self._sizing)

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

    def _follow_predecessors(self) -> None:
        if setback := self.awaiting.setback:
            self._enter(Phase.ENDED, State.CANCELLED, reason=DEPENDENCY_FAILED, message=setback)
        elif self.awaiting.jobs:
            self._enter(Phase.AWAITING, State.QUEUED, message=self.awaiting.words)
        else:
            self._enter(Phase.ASKING, State.QUEUED)
        self.has_news = self.phase is Phase.ASKING

    def _handle_notice(self, notice: Notice, now: float) -> None:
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
            memory_bytes=grant.memory,
            memory_reason=grant.memory_reason or self._growth(),
            start_window_seconds=self._params.start_window,
            time_limit_seconds=self._params.time_limit,
            started_at=moment(now),
            replicas=replicas if len(replicas) > 1 else None,
        )
        attempts = [*self.record.attempts, attempt]
        if (oldest := len(attempts) - 1 - _MOST_REPLICAS_RECORDED // len(replicas)) >= 0:
            attempts[oldest] = attempts[oldest].but(replicas=None)
        self.record = self.record.but(attempts=tuple(attempts))
        self._grant, self.outcomes, self.stop_as, self._refusals = grant, {}, None, 0
        self._slept, self.deleted_nodes = 0, set()
        self._enter(Phase.RUNNING, State.RUNNING)
        self.has_news = False

    def _adopt(self, run: PackedRun, now: float) -> None:
        """Lives through the attempt that a pack made for this job."""
        grant = Grant(
            job=self.record.id,
            attempt=1,
            seats=(Seat(run.node),),
            agents=(),
            first_address="",
            memory=run.memory,
            config_version=0,
            node_lost_after=0,
        )
        self._begin(grant, now)
        self.replica_ended(0, run.outcome, now)

    def _growth(self) -> str | None:
        last = self.record.attempts[-1] if self.record.attempts else None
        if (
            last
            and last.policy
            and self._spec.resources[MEMORY] != self._params.shape.memory > last.memory_bytes
        ):
            return f"Grown from {describe_memory(last.memory_bytes)} by policy {last.policy}."
        return None

    def _finish(self, nodes: list[str], now: float) -> None:
        rank = deciding_rank(self.outcomes)
        outcome, node = self.outcomes[rank], nodes[rank]
        self._amend(ended(self.record.attempts[-1], self.outcomes, rank, node))
        result: AttemptResult = "Stopped"
        if all(each.succeeded for each in self.outcomes.values()):
            result = "Succeeded"
            self.record = self.record.but(result=self.outcomes[0].result)
            self._enter(Phase.ENDED, State.SUCCEEDED)
        elif self.stop_as is Ending.CANCELLED or not outcome.failure:
            self._enter(Phase.ENDED, State.CANCELLED)
        elif plan := self._own_plan(outcome, self._failed_attempt(outcome.failure), node):
            self._follow(plan, now)
        else:
            result = "Failed"
            self._tried_nodes = tuple(dict.fromkeys((*self._tried_nodes, node)))
            # A size learned downwards may be what broke the job, so a retry gets at least the request.
            memory = max(self._params.shape.memory, self.record.attempts[-1].memory_bytes)
            self._params = self._params.but(shape=self._params.shape.with_memory(memory))
            self._failed = self._failed_attempt(outcome.failure)
            self._enter(Phase.PLANNING, State.BACKOFF)
        if self._envelope.pack:
            memory = self.record.attempts[-1].memory_bytes
            self._packed += tuple(
                PackedRun(node=node, memory=memory, outcome=each) for each in outcome.packed
            )
            self._report = pack_report(self.record, self._spec, outcome.packed)
        elif outcome.ending not in (Ending.RETURNED, Ending.REFUSED):
            self._report = report_of(self.record, self._spec, result, ran_out=outcome.ending is Ending.OOM)

    def _failed_attempt(self, failure: Failure) -> FailedAttempt:
        return FailedAttempt(
            job=self.record.id,
            attempt=self._attempt,
            queue=self.record.queue,
            template=self._spec.template_name,
            failure=failure,
            params=self._params,
            counts=self._counts,
            tried_nodes=self._tried_nodes,
            policy=self._spec.retry_policy,
            backoff=self._spec.backoff,
            fail_fast=self._spec.fail_fast,
        )

    def _own_plan(self, outcome: Outcome, failed: FailedAttempt, node: str) -> Plan | None:
        """For the endings that no policy is asked about."""
        if outcome.returned_by:
            returned = takewhile(
                lambda each: each.subcategory == Ending.RETURNED, reversed(self.record.attempts)
            )
            return after_cluster_return(
                failed, len(list(returned)), node if outcome.returned_by == "node" else None
            )
        self._returns = (*self._returns, node) if outcome.ending is Ending.RETURNED else ()
        granted = self.record.attempts[-1].memory_bytes
        match outcome.ending:
            case Ending.DRAINED:
                return requeue(failed)
            case Ending.RETURNED:
                return after_return(failed, len(self._returns))
            case Ending.REFUSED:
                return final_plan(failed, Decision.FAIL_REFUSED, None, None)
            case Ending.START_TIMEOUT:
                return after_slow_start(failed, self._spec.start_window)
            case Ending.OOM if self._sizing and granted < self._params.shape.memory:
                self._sizing = self._sizing.after_miss(granted)
                return requeue(failed)
        return None

    def _sizing_after(self, plan: Plan) -> Sizing | None:
        """The policy takes over, but a first move to another node keeps its size, to test the node."""
        last, shape = self.record.attempts[-1], plan.params.shape
        only_moves = (
            last.node in shape.avoid + shape.rather_avoid and shape.memory == self._params.shape.memory
        )
        if self._sizing and not self._counts.retries and only_moves and last.memory_bytes < shape.memory:
            return self._sizing.but(pinned=last.memory_bytes)
        return None

    def _follow(self, plan: Plan, now: float) -> None:
        last = self.record.attempts[-1]
        self._amend(
            last.but(
                decision=plan.decision,
                delay_seconds=plan.delay,
                policy=plan.policy,
                rule=plan.rule,
                retries_left=plan.retries_left,
                round=plan.round,
            )
        )
        self._params, self._counts = plan.params, plan.counts
        if plan.decision not in (Decision.RETRY, Decision.REQUEUE):
            message = " ".join(filter(None, (last.message, plan.message)))
            self._enter(Phase.ENDED, State.FAILED, reason=plan.decision.value, message=message)
        elif plan.delay:
            self._sleep(plan.delay, plan.own_delay, now)
        else:
            self._enter(Phase.ASKING, State.QUEUED)

    def _sleep(self, delay: float, without_cooldown: float | None, now: float) -> None:
        cooling = without_cooldown is not None
        message = (
            f"Template {self._spec.template_name} is cooling down after repeated failures."
            if cooling
            else None
        )
        self._enter(Phase.SLEEPING, State.BACKOFF, message=message, wake_at=now + delay)
        self._slept, self._cooling = delay, None if without_cooldown is None else (now, without_cooldown)

    def _lengthen_delay(self, seconds: float) -> None:
        if self.record.attempts and (last := self.record.attempts[-1]).delay_seconds is not None:
            self._amend(last.but(delay_seconds=max(round(last.delay_seconds + seconds, 3), 0)))

    def _amend(self, last: Attempt) -> None:
        self.record = self.record.but(attempts=(*self.record.attempts[:-1], last))
