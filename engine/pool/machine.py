"""The pool: events and the time go in, instructions come out. A changed decision needs a new revision."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.pilots.messages import PilotsSeen
from mulligan.engine.pilots.roster import Roster
from mulligan.engine.pilots.status import pilot_reasons
from mulligan.engine.pool.byte_budget import ByteBudget
from mulligan.engine.pool.learner import Learner
from mulligan.engine.pool.messages import (
    Ask,
    CancelSet,
    ClearCooldown,
    Configured,
    Drain,
    Failed,
    Grant,
    Idle,
    JobUpdate,
    LiftQuarantine,
    MemoryUse,
    Message,
    NodeUpdate,
    Notice,
    NoticeKind,
    Planned,
    Receipt,
    Resynced,
    ResyncRequest,
    Running,
    SleepFirst,
    fingerprint_of,
)
from mulligan.engine.pool.node_registry import NodeRegistry
from mulligan.engine.pool.peak_reports import PeakReports
from mulligan.engine.pool.pending import (
    MOST_CANCELLATIONS,
    AnswerQueue,
    AuditSchedule,
    PoolInstructions,
    RoundQueue,
)
from mulligan.engine.retry.evaluation import RoundConfig
from mulligan.engine.retry.plan import Decision, FailedAttempt, Plan, final_plan
from mulligan.engine.retry.round import RoundInput, RoundResult, plan_now
from mulligan.engine.scheduling.backlog import BlockedReason, JobSetGroup, ShapeGroup
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.diagnosis import reasons_for
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.scheduling.growth import GrowingBooking
from mulligan.engine.scheduling.reasons import GroupClosed, NeverFits, Reason
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import GROUP_LABEL
from mulligan.engine.spec.quantities import MEMORY

MOST_WAITING = 50_000
MOST_SHAPES = 5_000
MOST_REMEMBERED = 2_000
_MOST_STEPS = 1_000
_MOST_PLANNED_ALONE = 10
_MOST_TOLD_OF_A_PAUSE = 20
# The pool checks on a resync, in case the resync's own workflow was ended.
_RESYNC_CHECK_INTERVAL = 30.0


class PoolMachine:
    def __init__(self, name: str, config: Config, most_waiting: int = MOST_WAITING) -> None:
        self.name = name
        self.learned = LearnedState()
        self.scheduler = Scheduler(config, self.learned.memory_for, self.learned.long_run_of)
        self.learner = Learner(self.learned, self.scheduler)
        self.nodes = NodeRegistry(self.scheduler, self._fleet_changed, self.learner.forget_node)
        self.pilots = Roster(self.scheduler, self._pilot_ended)
        self.rounds = RoundQueue()
        self.answers, self.cancellations = AnswerQueue(), AnswerQueue(MOST_CANCELLATIONS)
        self.audits = AuditSchedule()
        self.job_bytes = ByteBudget()
        # The latest sequence number and attempt of each job that is here, and the former of those that just
        # left.
        self.last_seen: dict[str, tuple[int, int]] = {}
        self.remembered: OrderedDict[str, int] = OrderedDict()
        self.peak_reports = PeakReports(self.scheduler, self.last_seen)
        # Reasons, by the fingerprint of a message.
        self.rejected: dict[str, str] = {}
        # While it is set, the pool does not know all that runs, and so places nothing.
        self.resync: ResyncRequest | None = None
        self._resync_check_at = 0.0
        # Whether the run is about to end, and so starts nothing that takes long.
        self.is_winding_down = False
        self._most_waiting = most_waiting
        self._awaited: list[str] = []
        self._refused_nodes: dict[str, str] = {}
        self._fit_results: dict[ShapeGroup, FitResult] = {}
        self._fleet_changed_in_round = False

    @property
    def config(self) -> Config:
        return self.scheduler.config

    @property
    def is_quiet(self) -> bool:
        """Whether no round or delivery is under way, so that a snapshot would miss nothing."""
        return self.answers.is_quiet and not self.has_slow_work

    @property
    def has_slow_work(self) -> bool:
        """Whether a round or a paced delivery is under way. Either can take minutes."""
        return self.rounds.current is not None or not self.cancellations.is_quiet

    def handle(self, message: Message, now: float) -> None:
        self.pilots.now = now
        if isinstance(message, Ask) and message.is_awaited:
            self._awaited.append(message.job)
        if self.rejected and (reason := self.rejected.get(fingerprint_of(message))):
            self._refuse(message, reason)
            return
        match message:
            case Configured():
                if message.config.version > self.config.version:
                    self.scheduler.configure(message.config)
                    self.nodes.forget_at = 0.0
                    self._fleet_changed()
            case NodeUpdate():
                if refusal := self.nodes.update(message, now):
                    self._refused_nodes[message.spec.name] = refusal
            case MemoryUse():
                for report in message.peaks:
                    self.peak_reports.add(report, may_be_early=bool(self.resync))
                # The end of a pause opens its node to preemption again.
                self.scheduler.preemptor.has_news = True
                for job in {report.job for report in message.peaks} & self.scheduler.bookings.keys():
                    self.job_bytes.count_booking(self.scheduler.bookings[job])
            case PilotsSeen():
                self.pilots.take_report(message)
            case Drain():
                if node := self.scheduler.fleet.nodes.get(message.node):
                    for job in node.jobs:
                        self._notify(job, "drain")
            case CancelSet():
                self._cancel_set(message)
            case LiftQuarantine():
                self.learner.lift_quarantine(message.node, now)
            case ClearCooldown():
                self.learner.clear_cooldown(message, now)
            case Resynced():
                if self.resync and self.resync.id == message.resync:
                    self.resync = None
                    self.peak_reports.drop_early()
            case _:
                if message.report:
                    for job, delay in self.learner.handle(message.job, message.report, now):
                        self._cool_down(job, delay)
                self._handle_job(message, now)

    def step(self, now: float) -> PoolInstructions:
        todo, self.pilots.now = PoolInstructions(), now
        if not self.resync:
            self._place_and_plan(todo, now)
        elif now >= self._resync_check_at:
            todo.resync, self._resync_check_at = self.resync, now + _RESYNC_CHECK_INTERVAL
        if not (self.resync or self.scheduler.pass_unfinished):
            todo.release = [job for job in self._awaited if job not in self.answers.unsent]
            self._awaited = []
        todo.refuse_nodes, self._refused_nodes = self._refused_nodes, {}
        todo.warnings += (f"Refused node {name}: {reason}" for name, reason in todo.refuse_nodes.items())
        todo.deliver = self.answers.next_delivery()
        if not self.is_winding_down:
            todo.resend = self.answers.next_to_resend()
            todo.deliver_slowly = self.cancellations.next_delivery()
        todo.wake_at = self._resync_check_at if self.resync else self.wake_at(now)
        return todo

    def delivered(self, receipt: Receipt, *, slowly: bool = False) -> None:
        (self.cancellations if slowly else self.answers).delivered(receipt)
        self.gone(receipt.gone)

    def group_answered(self, group: str, report: PilotsSeen | None, now: float) -> None:
        self.pilots.now = now
        self.pilots.call_ended(group, report)

    def why(self, job: str) -> list[Reason]:
        reasons, waiter = reasons_for(job, self.scheduler), self.scheduler.backlog.waiters.get(job)
        if waiter and not any(isinstance(each, NeverFits) for each in reasons):
            reasons += pilot_reasons(waiter.set_group.group, self.pilots, self.scheduler)
        return reasons

    def gone(self, jobs: tuple[str, ...]) -> None:
        for job in jobs:
            self._dismiss(job)
            self.answers.unsent.pop(job, None)
            self.cancellations.unsent.pop(job, None)

    def round_finished(self, result: RoundResult | None, now: float) -> None:
        """Send out a round's plans. With no result, the round itself failed."""
        work = self.rounds.current
        assert work
        if result:
            for plan in result.plans:
                if failed := self.rounds.in_round.pop(plan.job, None):
                    self._send_plan(plan, failed, now)
        self.rounds.finish()
        if result and not self._fleet_changed_in_round:
            for query, fit in zip(work.unplaced, result.unplaced, strict=True):
                group = self.scheduler.backlog.groups.get((query.queue, query.shape.key))
                if group and fit and not fit.fits and group in self.scheduler.infeasible:
                    del self.scheduler.infeasible[group]
                    self._fit_results[group] = fit
                    if fit.may_wait:
                        for job in _jobs_in(group.set_groups.values()):
                            self._notify(job, "waiting", fit.message)

    def _place_and_plan(self, todo: PoolInstructions, now: float) -> None:
        self.nodes.forget_absent(now)
        self.learner.release_nodes(now)
        self._plan_orphans(todo, now)
        for booking in self.scheduler.place(now, _MOST_STEPS):
            self.job_bytes.count_booking(booking)
            self._grant(booking)
            self.audits.note_grant(now)
        todo.warnings += (each.backoff_warning for each in self.scheduler.backed_off)
        while self.scheduler.preemptor.new_victims:
            self._tell_victim(self.scheduler.preemptor.new_victims.pop())
        self._apply_fit_results()
        if self._round_wanted() and now >= self.rounds.due_at(self.config):
            unplaced = (
                FitQuery(queue=group.queue.name, shape=group.asked) for group in self.scheduler.infeasible
            )
            todo.start_round = self.rounds.start(self.name, self.config, unplaced, now)
            self._fleet_changed_in_round = False
        todo.audit = self.audits.due(self.scheduler.bookings, now)
        if not self.is_winding_down:
            todo.call_groups = self.pilots.step()
            self._tell_of_failed_groups(todo)

    def _tell_of_failed_groups(self, todo: PoolInstructions) -> None:
        """Tell the first jobs that wait, so that a command which follows one does not wait in silence."""
        for group in self.pilots.groups.values():
            if group.has_untold_failure:
                group.has_untold_failure = False
                todo.warnings.append(f"Group {group.name} is paused, because {group.last_failure}")
                for job, waiter in islice(self.scheduler.backlog.waiters.items(), _MOST_TOLD_OF_A_PAUSE):
                    for reason in pilot_reasons(waiter.set_group.group, self.pilots, self.scheduler):
                        if isinstance(reason, GroupClosed) and reason.group == group.name and reason.until:
                            self._notify(job, "waiting", reason.but(until=None).words())

    def _pilot_ended(self, name: str) -> None:
        node = self.scheduler.fleet.nodes.get(name)
        for job in node.jobs if node else ():
            self._tell_of_ended_pilots(job)
        self.nodes.forget(name, self.pilots.now)

    def _tell_of_ended_pilots(self, job: str) -> None:
        nodes = {each.node for each in self.scheduler.bookings[job].placements} & self.pilots.ended.keys()
        if nodes:
            self.answers.add(
                Notice(job=job, attempt=self.last_seen[job][1], kind="gone", nodes=tuple(sorted(nodes)))
            )

    def _handle_job(self, message: Ask | Running | Failed | Idle, now: float) -> None:
        job = message.job
        last_sequence, last_attempt = self.last_seen.get(job) or (self.remembered.get(job, -1), 0)
        if message.sequence <= last_sequence:
            if message.sequence == last_sequence and isinstance(message, Ask):
                self._repeat_grant(job)
            return
        self.remembered.pop(job, None)
        self.last_seen[job] = message.sequence, message.attempt
        booking = self.scheduler.bookings.get(job) if message.attempt == last_attempt else None
        if message.attempt != last_attempt or not isinstance(message, Failed):
            self.rounds.drop(job)
        match message:
            case Ask() if booking:
                self.scheduler.reprioritize_running(job, message.priority)
                self._repeat_grant(job)
            case Ask() if job in self.cancellations.unsent:
                self._dismiss(job)
            case Ask():
                self._admit(message, now)
            case Running():
                if not booking or booking.placements != message.placements:
                    self._recover(message, now)
                else:
                    self.scheduler.reprioritize_running(job, message.priority)
                    self._tell_victim(job)
            case Failed():
                self._unschedule(job)
                self.job_bytes.release(job)
                if not self.rounds.failure_of(job):
                    self.rounds.gathered[job] = message.failed
            case Idle():
                if message.ended:
                    self.scheduler.remove(job)
                    self.learned.unsuccessful.record(job, message.ended, now)
                self.gone((job,))

    def _recover(self, running: Running, now: float) -> None:
        growth = GrowingBooking.new(running.growth, len(running.placements)) if running.growth else None
        booking = Booking(
            running.job,
            running.queue,
            running.job_set,
            running.resources,
            running.placements,
            min(running.started_at or now, now),
            None,
            growth,
            running.priority,
            running.preemptible,
        )
        self.scheduler.recover(booking)
        self.job_bytes.count_booking(booking)
        self.peak_reports.apply_early(running.job)
        self._tell_of_ended_pilots(running.job)

    def _refuse(self, message: Message, reason: str) -> None:
        """Fail a job that the pool cannot place or plan, or refuse a node. Drop any other message."""
        match message:
            case NodeUpdate(state="up"):
                self._refused_nodes[message.spec.name] = reason
            case Ask():
                self.answers.add(
                    Notice(job=message.job, attempt=message.attempt, kind="unschedulable", message=reason)
                )
            case Failed():
                plan = final_plan(message.failed, Decision.FAIL_REFUSED, None, reason)
                self.answers.add(Planned(job=message.job, attempt=message.attempt, plan=plan))
        if isinstance(message, JobUpdate):
            self._dismiss(message.job)

    def _repeat_grant(self, job: str) -> None:
        if (booking := self.scheduler.bookings.get(job)) and job not in self.answers.unsent:
            self._grant(booking)
            self._tell_victim(job)
            self._tell_of_ended_pilots(job)

    def _tell_victim(self, job: str) -> None:
        """Tell a job to stop, if it is being preempted. That replaces a grant which has not gone out."""
        if taker := self.scheduler.preemptor.stopping.get(job):
            self.answers.add(
                Notice(job=job, attempt=self.last_seen[job][1], kind="drain", preempted_by=taker)
            )

    def _admit(self, ask: Ask, now: float) -> None:
        backlog, shape = self.scheduler.backlog, self.learner.shape_for(ask)
        bytes_before = self.job_bytes.used
        self.job_bytes.count_waiter(ask.job, shape, (ask.queue, ask.job_set, ask.template))
        is_too_large = self.job_bytes.is_overdrawn and self.job_bytes.used > bytes_before
        is_one_too_many = len(backlog.waiters) >= self._most_waiting or (
            len(backlog.groups) >= MOST_SHAPES and (ask.queue, shape.key) not in backlog.groups
        )
        if ask.job not in backlog.waiters and (is_too_large or is_one_too_many):
            self._notify(ask.job, "full")
            self._dismiss(ask.job)
        elif delay := self.learner.owed_delay(ask, now):
            self._cool_down(ask.job, delay)
        else:
            group = self.scheduler.add(ask.job, ask.queue, ask.job_set, shape, ask.priority, ask.age, now)
            if (fit := self._fit_results.get(group)) and fit.may_wait:
                self._notify(ask.job, "waiting", fit.message)

    def _cool_down(self, job: str, delay: float) -> None:
        self.answers.add(SleepFirst(job=job, attempt=self.last_seen[job][1], delay=delay))
        self._dismiss(job)

    def _unschedule(self, job: str) -> None:
        """Take a job out of the scheduler, and note it, since it may never be heard of again."""
        if booking := self.scheduler.bookings.get(job):
            self.learned.unsuccessful.lose_sight_of(job, booking.queue, booking.job_set, booking.since)
        elif waiter := self.scheduler.backlog.waiters.get(job):
            queue, job_set = waiter.set_group.group.queue.name, waiter.set_group.job_set.name
            self.learned.unsuccessful.lose_sight_of(job, queue, job_set, waiter.since)
        self.scheduler.remove(job)

    def _dismiss(self, job: str) -> None:
        self.learner.coolable.pop(job, None)
        self._unschedule(job)
        self.job_bytes.release(job)
        self.rounds.drop(job)
        if last_seen := self.last_seen.pop(job, None):
            self.remembered[job] = last_seen[0]
            if len(self.remembered) > MOST_REMEMBERED:
                self.remembered.popitem(last=False)

    def _cancel_set(self, message: CancelSet) -> None:
        for (queue, name), job_set in list(self.scheduler.backlog.job_sets.items()):
            if name == message.job_set and message.queue in (None, queue):
                for job in _jobs_in(job_set.set_groups.values()):
                    self.answers.unsent.pop(job, None)
                    self.cancellations.add(
                        Notice(job=job, attempt=self.last_seen[job][1], kind="cancel", by=message.by)
                    )
                    self._dismiss(job)

    def _fleet_changed(self) -> None:
        self._fit_results.clear()
        self._fleet_changed_in_round = True

    def _apply_fit_results(self) -> None:
        for group, fit in list(self._fit_results.items()):
            if not fit.may_wait and group.blocked_by is BlockedReason.FLEET:
                for job in _jobs_in(group.set_groups.values()):
                    self._notify(job, "unschedulable", fit.message)
                    self._dismiss(job)
            if not group.set_groups:
                del self._fit_results[group]

    def _plan_orphans(self, todo: PoolInstructions, now: float) -> None:
        for failed in self.rounds.take_orphans(_MOST_PLANNED_ALONE):
            todo.warnings.append(f"The round gave no plan for job {failed.job}. Planning it alone.")
            alone = RoundInput(
                pool=self.name, round_config=RoundConfig.covering([failed], self.config), failures=(failed,)
            )
            self._send_plan(plan_now(alone, self.scheduler.view()).plans[0], failed, now)

    def _round_wanted(self) -> bool:
        may_start = self.rounds.current is None and not self.is_winding_down
        return may_start and bool(self.rounds.gathered or self.scheduler.infeasible)

    def wake_at(self, now: float) -> float | None:
        if self.scheduler.pass_unfinished or self.rounds.orphans:
            return now
        times = (
            self.scheduler.backlog.next_deadline,
            self.rounds.due_at(self.config) if self._round_wanted() else None,
            self.scheduler.preemptor.wake_at,
            self.nodes.forget_at,
            None if self.is_winding_down else self.pilots.wake_at,
            self.learner.next_release,
            self.audits.next_at or None,
        )
        return min((time for time in times if time is not None), default=None)

    def _grant(self, booking: Booking) -> None:
        nodes = [self.scheduler.fleet.nodes[placement.node] for placement in booking.placements]
        grant = Grant(
            job=booking.job,
            attempt=self.last_seen[booking.job][1],
            placements=booking.placements,
            agents=tuple(node.agent for node in nodes),
            memory=booking.resources[MEMORY],
            memory_reason=self.learner.memory_reason(booking),
            growth=booking.growth.terms if booking.growth else None,
            preempted=booking.preempted,
            first_address=nodes[0].address,
            runtime=nodes[0].spec.runtime if nodes[0].spec else None,
            config_version=self.config.version,
            node_lost_after=self.config.settings.node_lost_after,
            last_call_within=self.config.settings.last_call_within,
            is_on_pilots=any(node.spec and GROUP_LABEL in node.spec.labels for node in nodes),
        )
        self.answers.add(grant)

    def _send_plan(self, plan: Plan, failed: FailedAttempt, now: float) -> None:
        self.answers.add(
            Planned(job=plan.job, attempt=plan.attempt, plan=self.learner.finish(plan, failed, now))
        )
        self._dismiss(plan.job)

    def _notify(self, job: str, kind: NoticeKind, message: str | None = None) -> None:
        self.answers.add(Notice(job=job, attempt=self.last_seen[job][1], kind=kind, message=message))


def _jobs_in(set_groups: Iterable[JobSetGroup]) -> list[str]:
    return [job for set_group in set_groups for _, _, job in set_group.heap]
