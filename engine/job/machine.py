"""One job's life: it asks, runs, fails, is planned, sleeps, and asks again.

Events go in through the `handle` methods. `step` gives the next instruction, and `loop.drive` carries it out.
Stored histories are replayed through this, so the order of the instructions for given events must not change.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from mulligan.engine.attempt.cancellations import Cancellations
from mulligan.engine.attempt.messages import AttemptId, Foresight, Outcome
from mulligan.engine.attempt.pack import PackedRun, PackProgress
from mulligan.engine.job import walltimes
from mulligan.engine.job.attempt_record import (
    deciding_rank,
    pack_report,
    report_of,
    stopping,
    with_growth,
    with_new_attempt,
    with_outcomes,
    with_plan,
    with_stop_notice,
)
from mulligan.engine.job.attempt_savings import savings_of, savings_of_pack
from mulligan.engine.job.dependencies import DEPENDENCY_FAILED, HELD, Dependencies, PredecessorEnded
from mulligan.engine.job.envelope import Envelope, Progress
from mulligan.engine.job.initial_state import first_params, first_record
from mulligan.engine.job.instructions import Finish, JobInstruction, Post, ReportToArray, Wait
from mulligan.engine.job.live_attempt import LiveAttempt
from mulligan.engine.job.pack_record import IndexEnded
from mulligan.engine.job.pack_state import PackState
from mulligan.engine.job.payloads import within_bounds
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.job.retry_state import RetryState
from mulligan.engine.job.set_standing import standing_of
from mulligan.engine.job.state import State
from mulligan.engine.learning.report import AttemptReport, AttemptResult
from mulligan.engine.model import moment
from mulligan.engine.pool.messages import (
    Answer,
    Ask,
    Failed,
    Grant,
    Idle,
    Notice,
    Planned,
    Running,
    SleepFirst,
)
from mulligan.engine.retry.delay import BackoffCurve
from mulligan.engine.retry.failure import Ending
from mulligan.engine.retry.manual import NewInputs
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.node import Runtime

UNSCHEDULABLE = "unschedulable"
_AFTER_FULL_POOL = BackoffCurve(initial_delay=30, max_delay=600, jitter=0.5)
# A waiting job repeats its update, in case a new pool's resync missed it.
_REMINDERS = BackoffCurve(initial_delay=900, max_delay=7200, jitter=0.3)


class Phase(Enum):
    AWAITING = auto()
    ASKING = auto()
    RUNNING = auto()
    PLANNING = auto()
    SLEEPING = auto()
    ENDED = auto()


class JobMachine:
    def __init__(
        self,
        job_id: str,
        envelope: Envelope,
        now: float,
        may_fail_for_size: Callable[[], bool] = lambda: True,
    ) -> None:
        self._envelope, self._may_fail_for_size = envelope, may_fail_for_size
        self._spec = envelope.spec
        progress = envelope.progress or Progress(
            record=first_record(job_id, envelope, now),
            params=first_params(envelope),
            sizing=Sizing(template=self._spec.template_name),
            awaited=envelope.predecessors,
        )
        self.record = progress.record
        self.phase = Phase.ASKING
        # The latest, which may have ended.
        self.attempt: LiveAttempt | None = None
        self.dependencies = Dependencies(self.record, envelope, progress.awaited, now)
        self._retries = RetryState(self._spec, progress)
        self._sequence, self._slept = progress.sequence, progress.slept
        self._pack = PackState(envelope.pack, progress) if envelope.pack else None
        # When a cooldown began to hold the job, and the delay that it would have had without.
        self._cooling: tuple[float, float] | None = None
        self._report: AttemptReport | None = None
        self._failed: FailedAttempt | None = None
        self._must_post = True
        self._has_reported_to_array = False
        self._wake_at: float | None = None
        self._waiting_in: object = None
        self._reminders = self._refusals = 0
        self._held: str | None = None
        # The job takes them by continuing as new, so that its input is always what its attempts have.
        self.new_inputs: NewInputs | None = None
        self._cached = envelope.cached.get(envelope.index or 0)
        if self.dependencies.is_waiting or self._cached:
            self._follow_predecessors()
        if envelope.packed_run and not envelope.progress:
            self._adopt(envelope.packed_run, now)

    @property
    def whole_record(self) -> JobRecord:
        """The job's record, which for a pack also has its indices' attempts."""
        return self._pack.record(self.record) if self._pack else self.record

    @property
    def progress(self) -> Progress:
        return Progress(
            record=self.record,
            params=self._retries.params,
            counts=self._retries.counts,
            tried_nodes=self._retries.tried_nodes,
            returns=self._retries.returns,
            sizing=self._retries.sizing,
            slept=self._slept,
            keeps_request=self._retries.keeps_request,
            sequence=self._sequence,
            awaited=tuple(self.dependencies.unfinished),
            packed=self._pack.runs if self._pack else (),
            pack_notes=self._pack.notes if self._pack else None,
        )

    @property
    def last_condition(self) -> str | None:
        """The condition of the latest attempt's failure, such as OOMKilled. Its category may hide it."""
        failed = self._failed
        return failed.failure.condition if failed and failed.attempt == len(self.record.attempts) else None

    @property
    def is_waiting(self) -> bool:
        """Whether no event since the last `Wait` has given the job something to do."""
        return self._waiting_in == self._wait_state()

    def step(self, now: float, *, history_is_long: bool = False) -> JobInstruction:
        if self._held and self.phase in (Phase.AWAITING, Phase.ASKING, Phase.SLEEPING):
            self._enter(Phase.ENDED, State.CANCELLED, reason=HELD, message=self._held)
        if self.new_inputs and self.phase in (Phase.AWAITING, Phase.ASKING):
            return Finish()
        if self.phase is Phase.AWAITING and self.dependencies.release(now):
            self._follow_predecessors()
        if self.phase is Phase.AWAITING and not self.dependencies.must_check:
            return self._wait(self.dependencies.next_look(now))
        if running := self._running:
            if not running.requests:
                return running.start(
                    self._envelope, self.record, self._pack.begin(now) if self._pack else None
                )
            if running.must_stop:
                return running.stop()
            if running.has_new_time_limit:
                return running.tell_time_limit()
            if self._pack and (check := self._pack.check(running, now)):
                return check
        if self._pack and self.phase is not Phase.ENDED and (news := self._pack.news(self.record)):
            return ReportToArray(str(self._envelope.array), IndexEnded.of(news))
        if self._must_post:
            update = self._update(now)
            # A job that is always handed its grant would never wait, and so never continue as new.
            is_new_ask = self.phase is Phase.ASKING and self._reminders == 1
            return Post(update, awaits_grant=is_new_ask and not history_is_long)
        if self.phase is Phase.ENDED:
            return self._step_after_end()
        if history_is_long and self.phase in (Phase.AWAITING, Phase.ASKING):
            return Finish()
        if self.phase is Phase.AWAITING:
            return self.dependencies.check()
        return self._wait(self._check_at or self._wake_at)

    def handle(self, answer: Answer, now: float) -> None:
        current, running = answer.attempt == self._attempt_number, self._running
        match answer:
            case Grant() if current and self.phase is Phase.ASKING and not self.new_inputs:
                self._begin(answer, now)
            case Grant() if not running or answer != running.grant:
                # The pool may have booked capacity that we will not use.
                self._must_post = True
            case Planned() if current and self.phase is Phase.PLANNING:
                self._retries.end_learned_sizing(answer.plan, self.record.attempts[-1])
                self._follow(answer.plan, now)
            case SleepFirst() if current and self.phase is Phase.ASKING:
                self._lengthen_delay(answer.delay)
                self._sleep(answer.delay, 0, now)
            case Notice(kind="cancel"):
                self.handle_cancel(answer.by)
            case Notice(kind="drain") if current and running:
                if not running.stop_as and (answer.preempted_by or answer.by):
                    running.stop_notice = answer
                    self.record = self.record.but(message=stopping(answer.preempted_by, answer.by))
                running.stop_as = running.stop_as or Ending.DRAINED
            case Notice(kind="gone") if current and running:
                running.ended_pilots.update(answer.nodes)
            case Notice(kind="drain" | "gone") if current and self.phase is Phase.ASKING:
                # This overtook the grant that it revokes.
                self._enter(Phase.SLEEPING, State.QUEUED, wake_at=now)
            case Notice() if current and self.phase is Phase.ASKING:
                self._handle_notice(answer, now)

    def handle_outcome(self, rank: int, outcome: Outcome, now: float) -> None:
        assert self.attempt
        self.attempt.add_outcome(rank, outcome.but(finished_at=outcome.finished_at or moment(now)))
        if self.attempt.has_ended:
            self._end_attempt(self.attempt, now)

    def handle_progress(self, attempt: AttemptId, progress: PackProgress | None, now: float) -> None:
        if self._pack and (running := self._running) and attempt.number == self._attempt_number:
            self._pack.handle_progress(running, progress, now)

    def handle_look(self, now: float) -> None:
        """Have a pack find out how far it has come, for a reader."""
        if self._pack and self._running:
            self._pack.look(now)

    def handle_cancel_indices(self, cancellations: Cancellations) -> None:
        if self._pack and self.phase is not Phase.ENDED:
            self._pack.cancel(cancellations, is_on_node=bool(self._running and self._running.requests))

    def handle_unpack(self) -> None:
        """Have a pack's indices go on as ordinary jobs, but for one that runs."""
        if self._pack and self.phase is not Phase.ENDED:
            self._pack.close(is_running=bool(self._running))
            if self._pack.is_done and not self._running:
                self._enter(Phase.ENDED, State.SUCCEEDED)

    def handle_timeout(self) -> None:
        """Wake up: a delay has passed, or it is time for a reminder or a check."""
        if self._check_at:
            return
        if self.phase is Phase.SLEEPING:
            self._enter(Phase.ASKING, State.QUEUED)
        self._must_post |= self.phase is not Phase.AWAITING

    def handle_predecessor(self, ended: PredecessorEnded) -> None:
        if self.phase is Phase.AWAITING:
            self.dependencies.handle(ended)
            self._follow_predecessors()

    def handle_resend(self) -> None:
        """Send the job's update again, to a pool that has lost its state."""
        self._must_post |= self.phase in (Phase.ASKING, Phase.RUNNING, Phase.PLANNING)

    def handle_cancel(self, by: str | None = None) -> None:
        if by and self.phase is not Phase.ENDED:
            self.record = self.record.but(cancelled_by=self.record.cancelled_by or by)
        if running := self._running:
            running.stop_as = Ending.CANCELLED
        elif self.phase is not Phase.ENDED:
            self._enter(Phase.ENDED, State.CANCELLED)

    def handle_hold(self, why: str | None) -> None:
        """Start no further attempt. One that runs goes on."""
        self._held = why

    def handle_inputs(self, inputs: NewInputs) -> None:
        self.new_inputs = None if inputs == self._envelope.new_inputs else inputs

    def handle_priority(self, priority: float) -> None:
        if self.phase is not Phase.ENDED and priority != self.record.priority:
            self.record = self.record.but(priority=priority)
            self._must_post |= self.phase is Phase.ASKING

    def handle_time_limit(self, seconds: float) -> None:
        """Give the job another time limit: in the attempt that runs, and in all that follow."""
        if self.phase is Phase.ENDED:
            return
        self.record = self.record.but(new_time_limit_seconds=seconds)
        self._retries.set_time_limit(seconds, is_being_planned=self.phase is Phase.PLANNING)
        # A pod's deadline can only be shortened.
        if (running := self._running) and running.grant.runtime is not Runtime.POD:
            running.set_time_limit(seconds)
            self._amend(self.record.attempts[-1].but(time_limit_seconds=seconds))

    def foresee(self, attempt: AttemptId, outcome: Outcome, now: float) -> Foresight:
        """Say what would follow if a replica ended so. The job itself stays as it is."""
        if not (running := self._running) or attempt.number != self._attempt_number:
            return Foresight(goes_on=self.phase is not Phase.ENDED)
        twin = copy(self)
        twin._pack = copy(self._pack)
        twin._retries, twin._may_fail_for_size = copy(self._retries), lambda: True
        twin.attempt = replace(running, outcomes=dict(running.outcomes))
        others = set(range(len(running.grant.placements))) - {attempt.rank, *running.outcomes}
        for rank in (attempt.rank, *others):
            twin.handle_outcome(rank, Outcome(ending=Ending.ABANDONED) if rank in others else outcome, now)
        return Foresight(
            goes_on=twin.phase is not Phase.ENDED,
            unless_policy_fails=twin._failed if twin.phase is Phase.PLANNING else None,
        )

    def handle_reprioritizer(self, by: str) -> None:
        self.record = self.record.but(reprioritized_by=by)

    def handle_cooldown_end(self, templates: list[str], now: float) -> None:
        # A stored signal may know an unnamed job's template by its program alone.
        own = {self._spec.template_name, self._spec.template or self._spec.name}
        if self.phase is Phase.SLEEPING and self._cooling and own.intersection(templates):
            (since, own_delay), self._cooling = self._cooling, None
            self._wake_at = max(now, since + own_delay)
            self._lengthen_delay(self._wake_at - since - self._slept)
            self._slept = 0
            self.record = self.record.but(message=None)

    def handle_node_deleted(self, node: str) -> None:
        if running := self._running:
            running.deleted_nodes.add(node)

    def handle_submitter(self, submitter: str) -> None:
        self.record = self.record.but(submitted_by=submitter)

    @property
    def _running(self) -> LiveAttempt | None:
        return self.attempt if self.phase is Phase.RUNNING else None

    @property
    def _check_at(self) -> float | None:
        return self._pack.check_at if self._pack and self._running else None

    @property
    def _attempt_number(self) -> int:
        return len(self.record.attempts) + (self.phase is Phase.ASKING)

    def _wait(self, until: float | None) -> Wait:
        self._waiting_in = self._wait_state()
        return Wait(until)

    def _wait_state(self) -> object:
        """Return the values whose change ends a wait."""
        if self.phase is Phase.AWAITING:
            return self.phase, self._held, self.new_inputs
        running = self._running
        has_news = running and (running.must_stop or running.has_new_time_limit)
        of_pack = self._pack and (self._check_at, self._pack.may_have_news)
        return self.phase, self._wake_at, self._must_post, has_news, self._held, self.new_inputs, of_pack

    def _step_after_end(self) -> JobInstruction:
        if self._envelope.array and not self._has_reported_to_array:
            self._has_reported_to_array = True
            return ReportToArray(self._envelope.array, IndexEnded.of(self.whole_record))
        if notify := self.dependencies.notify_once(self.record.state):
            return notify
        # A cancellation at this moment runs the loop once more, and stored histories then report again.
        self._has_reported_to_array = False
        return Finish()

    def _update(self, now: float) -> Ask | Running | Failed | Idle:
        """Build the next update. Its sequence follows the clock, so it grows even if an id is reused."""
        self._must_post = False
        self._sequence = max(self._sequence + 1, int(now * 1000))
        record, report, self._report = self.record, self._report, None
        common: dict[str, Any] = {
            "job": record.id,
            "sequence": self._sequence,
            "attempt": self._attempt_number,
            "report": report,
        }
        if self.phase in (Phase.ASKING, Phase.PLANNING):
            self._reminders += 1
            self._wake_at = now + _REMINDERS.delay(self._reminders, record.id)
        if self.phase is Phase.ASKING:
            return Ask(
                **common,
                queue=record.queue,
                job_set=record.job_set_id,
                shape=self._retries.shape_to_ask_for(record),
                time_limit=self._retries.params.time_limit,
                priority=record.priority,
                template=self._spec.template_name,
                policy=self._spec.retry_policy,
                slept=self._slept,
                retries=self._retries.counts.retries,
                keeps_request=self._retries.keeps_request,
                fails_fast=self._spec.fail_fast,
                preemptible=self._retries.preemptible(record),
                age=round(record.submitted_at.timestamp() * 1000) * 1000 + self._envelope.position,
            )
        if running := self._running:
            return Running(
                **common,
                queue=record.queue,
                job_set=record.job_set_id,
                resources=running.resources,
                placements=running.grant.placements,
                growth=running.grant.growth,
                priority=record.priority,
                preemptible=self._retries.preemptible(record),
                started_at=began.timestamp() if (began := record.attempts[-1].started_at) else None,
            )
        if self.phase is Phase.PLANNING and self._failed:
            return Failed(**common, failed=self._failed)
        # An array answers for its jobs, but the pool may have noted one all the same.
        is_news = not self._envelope.array or record.state is State.SUCCEEDED
        if self.phase is not Phase.ENDED or self._envelope.pack or not is_news:
            return Idle(**common)
        return Idle(**common, ended=standing_of(record))

    def _enter(
        self,
        phase: Phase,
        state: State,
        *,
        reason: str | None = None,
        message: str | None = None,
        wake_at: float | None = None,
    ) -> None:
        self.phase, self._wake_at, self._reminders = phase, wake_at, 0
        waits_for = self.dependencies.waits_for if phase is Phase.AWAITING else None
        self.record = self.record.but(state=state, reason=reason, message=message, waits_for=waits_for)
        self._must_post = True

    def _follow_predecessors(self) -> None:
        if failure := self.dependencies.failure:
            self._enter(Phase.ENDED, State.CANCELLED, reason=DEPENDENCY_FAILED, message=failure)
        elif self.dependencies.is_waiting:
            self._enter(Phase.AWAITING, State.QUEUED, message=self.dependencies.message)
        elif (work := self._cached) and not self.new_inputs:
            self.record = self.record.but(result=work.result, outputs=work.outputs, cached_from=work.job)
            self._enter(Phase.ENDED, State.SUCCEEDED, message=work.message)
        else:
            self._enter(Phase.ASKING, State.QUEUED)
        self._must_post = self.phase is Phase.ASKING or self.record.state is State.SUCCEEDED

    def _handle_notice(self, notice: Notice, now: float) -> None:
        if notice.kind == "unschedulable":
            self._enter(Phase.ENDED, State.FAILED, reason=UNSCHEDULABLE, message=notice.message)
        elif notice.kind == "full":
            self._refusals += 1
            self._wake_at = now + _AFTER_FULL_POOL.delay(self._refusals, self.record.id)
            self.record = self.record.but(message="The pool is full, so the job waits outside it.")
        else:
            self.record = self.record.but(message=f"{notice.message} It waits for a node that fits.")

    def _begin(self, grant: Grant, now: float) -> None:
        memory_reason = grant.memory_reason or self._retries.growth_reason(self.record)
        self.record = with_new_attempt(self.record, grant, self._retries.params, memory_reason, now)
        self._amend(self.record.attempts[-1].but(inputs_digest=self._spec.inputs_digest))
        self.attempt = LiveAttempt(grant, self._retries.params)
        self._slept, self._refusals = 0, 0
        self._enter(Phase.RUNNING, State.RUNNING)
        self._must_post = False

    def _adopt(self, run: PackedRun, now: float) -> None:
        """Take the attempt that a pack made for this job as the job's first."""
        self._begin(run.as_grant(self.record.id), now)
        self._amend(self.record.attempts[-1].but(inputs_digest=run.inputs_digest))
        self.handle_outcome(0, run.outcome, now)

    def _end_attempt(self, attempt: LiveAttempt, now: float) -> None:
        rank = deciding_rank(attempt.outcomes)
        outcome, node = attempt.outcomes[rank], attempt.grant.placements[rank].node
        ended = with_outcomes(self.record.attempts[-1], attempt.outcomes, rank, node)
        self._amend(with_stop_notice(with_growth(ended, attempt.grant.growth), attempt.stop_notice))
        if outcome.ending is Ending.WALLTIME and (advice := walltimes.advice(self.record)):
            self._amend(self.record.attempts[-1].but(message=advice))
        if attempt.outcomes[0].outputs or attempt.outcomes[0].left_no_outputs:
            self.record = self.record.but(outputs=attempt.outcomes[0].outputs)
        if self._pack:
            self._pack.end(attempt, outcome)
        result: AttemptResult = "Stopped"
        if all(each.succeeded for each in attempt.outcomes.values()):
            result = "Succeeded"
            self.record = self.record.but(result=attempt.outcomes[0].result, cached_from=outcome.cached_from)
            self._enter(Phase.ENDED, State.SUCCEEDED)
        elif attempt.stop_as is Ending.CANCELLED or not outcome.failure:
            self._enter(Phase.ENDED, State.CANCELLED)
        elif self._pack and self._pack.is_done:
            self._enter(Phase.ENDED, State.SUCCEEDED)
        elif plan := self._retries.plan_without_policy(self.record, outcome, node):
            self._follow(plan, now)
        else:
            result = "Failed"
            self._failed = self._retries.refer_to_policy(self.record, outcome.failure, node)
            self._enter(Phase.PLANNING, State.BACKOFF)
        if self._pack:
            runs = self._pack.runs_of_attempt
            first = self._pack.rest.first - len(runs)
            report = pack_report(self.record, self._spec, [each.outcome for each in runs], first)
            self._report = report and report.but(savings=savings_of_pack(runs, self._spec))
        elif outcome.ending not in (Ending.RETURNED, Ending.REFUSED) and not outcome.cached_from:
            report = report_of(self.record, self._spec, result, ran_out=outcome.ending is Ending.OOM)
            savings = savings_of(
                self.record.attempts[-1], self._spec, now, has_succeeded=result == "Succeeded"
            )
            self._report = report.but(savings=savings)

    def _follow(self, plan: Plan, now: float) -> None:
        self._retries.apply(plan)
        self.record, plan = within_bounds(self._envelope, self.progress, plan, self._may_fail_for_size)
        self._amend(with_plan(last := self.record.attempts[-1], plan))
        if plan.decision not in (Decision.RETRY, Decision.REQUEUE):
            message = " ".join(filter(None, (last.message, plan.message)))
            self._enter(Phase.ENDED, State.FAILED, reason=plan.decision.value, message=message)
            self.record = self.record.but(result=self.attempt.result_of_failure if self.attempt else None)
        elif plan.delay:
            self._sleep(plan.delay, plan.own_delay, now)
        else:
            advice = last.message if last.subcategory == Ending.WALLTIME else None
            self._enter(Phase.ASKING, State.QUEUED, message=advice)

    def _sleep(self, delay: float, without_cooldown: float | None, now: float) -> None:
        self._slept, self._cooling = delay, None if without_cooldown is None else (now, without_cooldown)
        cooling = f"Template {self._spec.template_name} is cooling down after repeated failures."
        self._enter(
            Phase.SLEEPING, State.BACKOFF, message=cooling if self._cooling else None, wake_at=now + delay
        )

    def _lengthen_delay(self, seconds: float) -> None:
        if self.record.attempts and (last := self.record.attempts[-1]).delay_seconds is not None:
            self._amend(last.but(delay_seconds=max(round(last.delay_seconds + seconds, 3), 0)))

    def _amend(self, last: Attempt) -> None:
        self.record = self.record.but(attempts=(*self.record.attempts[:-1], last))
