"""The pool: events and the time go in, instructions come out."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.model import first_batch
from mulligan.engine.pool.learner import Learner
from mulligan.engine.pool.messages import (
    Answer,
    Ask,
    CancelSet,
    ClearCooldown,
    Configured,
    CoolDown,
    Drain,
    Failed,
    Grant,
    Idle,
    LiftQuarantine,
    Message,
    NodeUpdate,
    Notice,
    NoticeKind,
    Planned,
    Receipt,
    Running,
)
from mulligan.engine.pool.round_queue import RoundQueue
from mulligan.engine.retry.evaluation import Rulebook
from mulligan.engine.retry.plan import FailedAttempt, Plan
from mulligan.engine.retry.round import RoundInput, RoundResult, plan_now
from mulligan.engine.scheduling.backlog import BlockedReason, JobSetGroup, ShapeGroup
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.scheduling.scheduler import Scheduler
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.quantities import MEMORY

REVISION = 1
MOST_WAITING = 50_000
MOST_SHAPES = 5_000
MOST_REMEMBERED = 2_000
AUDIT_INTERVAL = 120.0
_LONGEST_AUDIT_INTERVAL = 3600.0
_MOST_STEPS = 1_000
_MOST_ANSWERS = 200
_MOST_AUDITED = 500
_MOST_PLANNED_ALONE = 10


@dataclass
class Instructions:
    deliver: list[Answer] = field(default_factory=list)
    # Jobs whose workers await an answer, and will get none for now.
    release: list[str] = field(default_factory=list)
    start_round: RoundInput | None = None
    # Jobs to look up, in case they were terminated and so never reported.
    audit: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    wake_at: float | None = None


class PoolMachine:
    def __init__(
        self,
        name: str,
        config: Config,
        most_waiting: int = MOST_WAITING,
        learned: LearnedState | None = None,
    ) -> None:
        self.name = name
        # A run of the workflow that an earlier release began decides as that release did.
        self.revision = REVISION
        self.learned = learned or LearnedState()
        self.scheduler = Scheduler(config, self.learned.memory_for)
        self.learner = Learner(self.learned, self.scheduler)
        self.rounds = RoundQueue()
        self.most_waiting = most_waiting
        # The sequence number and attempt last heard, of jobs that are here and of those that just left.
        self.last_seen: dict[str, tuple[int, int]] = {}
        self.remembered: OrderedDict[str, int] = OrderedDict()
        self.node_sequences: dict[str, int] = {}
        # A newer answer to a job replaces an older one that has not gone out.
        self.answers: OrderedDict[str, Answer] = OrderedDict()
        self.next_audit = 0.0
        self.audit_cursor = ""
        self._in_flight: list[Answer] = []
        self._awaited: list[str] = []
        self._fit_results: dict[ShapeGroup, FitResult] = {}
        self._fleet_changed_in_round = False
        self._forget_at: float | None = 0.0

    @property
    def config(self) -> Config:
        return self.scheduler.config

    @property
    def is_quiet(self) -> bool:
        """No round or delivery is under way, so a snapshot would miss nothing."""
        return not self._in_flight and self.rounds.current is None

    def handle(self, message: Message, now: float) -> None:
        match message:
            case Configured():
                if message.config.version > self.config.version:
                    self.scheduler.configure(message.config)
                    self._fleet_changed()
            case NodeUpdate():
                self._handle_node(message, now)
            case Drain():
                node = self.scheduler.fleet.nodes.get(message.node)
                for job in node.jobs if node else ():
                    self._notify(job, "drain")
            case CancelSet():
                self._cancel_set(message)
            case LiftQuarantine():
                self.learner.lift_quarantine(message.node, now)
            case ClearCooldown():
                self.learner.clear_cooldown(message, now)
            case _:
                for job, delay in (
                    self.learner.handle(message.job, message.report, now) if message.report else ()
                ):
                    self._cool_down(job, delay)
                self._handle_job(message, now)

    def step(self, now: float) -> Instructions:
        todo = Instructions()
        self._forget_absent_nodes(now)
        self.learner.release_nodes(now)
        self._plan_orphans(todo, now)
        for booking in self.scheduler.place(now, _MOST_STEPS):
            self._grant(booking)
            self.next_audit = min(self.next_audit, now + AUDIT_INTERVAL)
        self._apply_fit_results()
        if self._round_wanted() and now >= self.rounds.due_at(self.config):
            unplaced = (
                FitQuery(queue=group.queue.name, shape=group.asked) for group in self.scheduler.infeasible
            )
            todo.start_round = self.rounds.start(self.name, self.config, unplaced, now)
            self._fleet_changed_in_round = False
        if not self.scheduler.pass_unfinished:
            todo.release = [job for job in self._awaited if not (self.revision and job in self.answers)]
            self._awaited = []
        todo.deliver = self._next_delivery()
        todo.audit = self._audit(now)
        todo.wake_at = self._wake_at(now)
        return todo

    def delivered(self, receipt: Receipt) -> None:
        sent, self._in_flight = self._in_flight, []
        for answer in sent:
            if answer.job in receipt.undelivered:
                self.answers.setdefault(answer.job, answer)
        self.gone(receipt.gone)

    def gone(self, jobs: tuple[str, ...]) -> None:
        for job in jobs:
            self._dismiss(job)
            self.answers.pop(job, None)

    def round_finished(self, result: RoundResult | None, now: float) -> None:
        """With no result, the round itself failed."""
        work = self.rounds.current
        assert work
        for plan in result.plans if result else ():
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

    def shrink(self, now: float) -> Instructions:
        """For a state too large to save: sends the last waiting jobs outside, and admits no more."""
        if not self.answers and not self.scheduler.backlog.waiters:
            return self.step(now)
        if not self.answers:
            waiters = sorted(self.scheduler.backlog.waiters.values(), key=lambda waiter: waiter.place.entry)
            self.most_waiting = len(waiters) * 4 // 5
            for waiter in waiters[self.most_waiting :]:
                self._turn_away(waiter.job)
        return Instructions(deliver=self._next_delivery(), wake_at=now)

    def _next_delivery(self) -> list[Answer]:
        if self._in_flight:
            return []
        self._in_flight = first_batch(self.answers.values(), _MOST_ANSWERS)
        for answer in self._in_flight:
            del self.answers[answer.job]
        return self._in_flight

    def _handle_job(self, message: Ask | Running | Failed | Idle, now: float) -> None:
        job = message.job
        if isinstance(message, Ask) and message.is_awaited:
            self._awaited.append(job)
        last_sequence, last_attempt = self.last_seen.get(job) or (self.remembered.get(job, -1), 0)
        if message.sequence <= last_sequence:
            if self.revision and message.sequence == last_sequence and isinstance(message, Ask):
                self._repeat_grant(job)
            return
        self.remembered.pop(job, None)
        self.last_seen[job] = message.sequence, message.attempt
        booking = self.scheduler.bookings.get(job) if message.attempt == last_attempt else None
        if message.attempt != last_attempt or not isinstance(message, Failed):
            self.rounds.drop(job)
        match message:
            case Ask() if booking:
                self._repeat_grant(job)
            case Ask():
                self._admit(message, now)
            case Running():
                if not booking or booking.seats != message.seats:
                    self.scheduler.recover(
                        Booking(job, message.queue, message.job_set, message.resources, message.seats, now)
                    )
            case Failed():
                self.scheduler.remove(job)
                if not self.rounds.failure_of(job):
                    self.rounds.gathered[job] = message.failed
            case Idle():
                self.gone((job,))

    def _repeat_grant(self, job: str) -> None:
        if (booking := self.scheduler.bookings.get(job)) and job not in self.answers:
            self._grant(booking)

    def _admit(self, ask: Ask, now: float) -> None:
        backlog, shape = self.scheduler.backlog, self.learner.shape_for(ask)
        one_shape_too_many = (
            len(backlog.groups) >= MOST_SHAPES and (ask.queue, shape.key) not in backlog.groups
        )
        if ask.job not in backlog.waiters and (
            len(backlog.waiters) >= self.most_waiting or one_shape_too_many
        ):
            self._turn_away(ask.job)
            return
        if delay := self.learner.owed_delay(ask, now):
            self._cool_down(ask.job, delay)
            return
        group = self.scheduler.add(ask.job, ask.queue, ask.job_set, shape, ask.priority, ask.age, now)
        if (fit := self._fit_results.get(group)) and fit.may_wait:
            self._notify(ask.job, "waiting", fit.message)

    def _turn_away(self, job: str) -> None:
        self._notify(job, "full")
        self._dismiss(job)

    def _cool_down(self, job: str, delay: float) -> None:
        self.answers[job] = CoolDown(job=job, attempt=self.last_seen[job][1], delay=delay)
        self._dismiss(job)

    def _dismiss(self, job: str) -> None:
        self.learner.coolable.pop(job, None)
        self.scheduler.remove(job)
        self.rounds.drop(job)
        if last_seen := self.last_seen.pop(job, None):
            self.remembered[job] = last_seen[0]
            if len(self.remembered) > MOST_REMEMBERED:
                self.remembered.popitem(last=False)

    def _cancel_set(self, message: CancelSet) -> None:
        for (queue, name), job_set in list(self.scheduler.backlog.job_sets.items()):
            if name == message.job_set and message.queue in (None, queue):
                for job in _jobs_in(job_set.set_groups.values()):
                    self._notify(job, "cancel")
                    self._dismiss(job)

    def _handle_node(self, update: NodeUpdate, now: float) -> None:
        name = update.spec.name
        if update.sequence <= self.node_sequences.get(name, -1):
            return
        self.node_sequences.pop(name, None)
        self.node_sequences[name] = update.sequence
        if len(self.node_sequences) > len(self.scheduler.fleet.nodes) + MOST_REMEMBERED:
            del self.node_sequences[next(iter(self.node_sequences))]
        node = self.scheduler.fleet.node(name)
        node.address, node.agent = update.address, update.agent
        spec = None if update.state == "gone" else update.spec
        if not spec:
            self.learner.forget_node(name)
        away_since = (node.away_since or now) if update.state == "away" else None
        if not spec or (spec, away_since) != (node.spec, node.away_since):
            self.scheduler.set_node(name, spec, away_since)
            self._fleet_changed()

    def _fleet_changed(self) -> None:
        self._fit_results.clear()
        self._fleet_changed_in_round = True
        self._forget_at = 0.0

    def _forget_absent_nodes(self, now: float) -> None:
        if self._forget_at is None or now < self._forget_at:
            return
        deadlines = []
        for node in list(self.scheduler.fleet.nodes.values()):
            if node.spec and node.away_since is not None:
                deadline = node.away_since + self.config.settings.forget_nodes_after
                if deadline > now:
                    deadlines.append(deadline)
                else:
                    self.scheduler.set_node(node.name, None)
                    self.learner.forget_node(node.name)
                    self._fleet_changed()
        self._forget_at = min(deadlines, default=None)

    def _apply_fit_results(self) -> None:
        for group, fit in list(self._fit_results.items()):
            if not fit.may_wait and group.blocked_by is BlockedReason.FLEET:
                for job in _jobs_in(group.set_groups.values()):
                    self._notify(job, "unschedulable", fit.message)
                    self._dismiss(job)
            if not group.set_groups:
                del self._fit_results[group]

    def _plan_orphans(self, todo: Instructions, now: float) -> None:
        for failed in self.rounds.take_orphans(_MOST_PLANNED_ALONE):
            todo.warnings.append(f"The round gave no plan for job {failed.job}. Planning it alone.")
            alone = RoundInput(
                pool=self.name, rulebook=Rulebook.covering([failed], self.config), failures=(failed,)
            )
            self._send_plan(plan_now(alone, self.scheduler.view()).plans[0], failed, now)

    def _round_wanted(self) -> bool:
        return self.rounds.current is None and bool(self.rounds.gathered or self.scheduler.infeasible)

    def _audit(self, now: float) -> list[str]:
        bookings = self.scheduler.bookings
        if not bookings:
            self.next_audit = 0.0
        elif not self.next_audit:
            self.next_audit = now + AUDIT_INTERVAL
        elif now >= self.next_audit:
            old = (job for job, booking in bookings.items() if now - booking.since >= AUDIT_INTERVAL / 2)
            jobs = sorted(job for job in old if job > self.audit_cursor)[:_MOST_AUDITED]
            more = len(jobs) == _MOST_AUDITED
            self.audit_cursor = jobs[-1] if more else ""
            self.next_audit = now + (AUDIT_INTERVAL / 12 if more else self._audit_interval(now))
            return jobs
        return []

    def _audit_interval(self, now: float) -> float:
        """It grows while nothing starts, so that a pool of long jobs costs next to nothing."""
        if not self.revision:
            return AUDIT_INTERVAL
        calm = now - max(booking.since for booking in self.scheduler.bookings.values())
        return min(max(calm / 2, AUDIT_INTERVAL), _LONGEST_AUDIT_INTERVAL)

    def _wake_at(self, now: float) -> float | None:
        if self.scheduler.pass_unfinished or self.rounds.orphans:
            return now
        times = (
            self.scheduler.backlog.next_deadline,
            self.rounds.due_at(self.config) if self._round_wanted() else None,
            self._forget_at,
            self.learner.next_release,
            self.next_audit or None,
        )
        return min((time for time in times if time is not None), default=None)

    def _grant(self, booking: Booking) -> None:
        nodes = [self.scheduler.fleet.nodes[seat.node] for seat in booking.seats]
        self.answers[booking.job] = Grant(
            job=booking.job,
            attempt=self.last_seen[booking.job][1],
            seats=booking.seats,
            agents=tuple(node.agent for node in nodes),
            memory=booking.resources[MEMORY],
            memory_reason=self.learner.memory_reason(booking),
            first_address=nodes[0].address,
            config_version=self.config.version,
            node_lost_after=self.config.settings.node_lost_after,
        )

    def _send_plan(self, plan: Plan, failed: FailedAttempt, now: float) -> None:
        plan = self.learner.finish(plan, failed, now)
        self.answers[plan.job] = Planned(job=plan.job, attempt=plan.attempt, plan=plan)
        self._dismiss(plan.job)

    def _notify(self, job: str, kind: NoticeKind, message: str | None = None) -> None:
        self.answers[job] = Notice(job=job, attempt=self.last_seen[job][1], kind=kind, message=message)


def _jobs_in(set_groups: Iterable[JobSetGroup]) -> list[str]:
    return [job for set_group in set_groups for _, _, job in set_group.heap]
