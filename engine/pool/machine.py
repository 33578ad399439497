"""The pool: events and the time go in, instructions come out."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mulligan.engine.learning.learned_state import Experience
from mulligan.engine.model import first_batch
from mulligan.engine.pool.learner import Lessons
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
    NodeNews,
    Notice,
    NoticeKind,
    Planned,
    Receipt,
    Running,
)
from mulligan.engine.pool.round_queue import RoundQueue
from mulligan.engine.retry.evaluation import Rulebook
from mulligan.engine.retry.plan import Case, Plan
from mulligan.engine.retry.round import RoundInput, RoundResult, plan_now
from mulligan.engine.scheduling.backlog import Lane, Line, Obstacle
from mulligan.engine.scheduling.bookings import Booking
from mulligan.engine.scheduling.fit import Question, Verdict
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


class Pool:
    def __init__(
        self,
        name: str,
        config: Config,
        most_waiting: int = MOST_WAITING,
        experience: Experience | None = None,
    ) -> None:
        self.name = name
        # A run of the workflow that an earlier release began decides as that release did.
        self.revision = REVISION
        self.lessons = Lessons(config, experience or Experience())
        self.scheduler = self.lessons.scheduler
        self.rounds = RoundQueue()
        self.most_waiting = most_waiting
        # The sequence number and attempt last heard, of jobs that are here and of those that just left.
        self.heard: dict[str, tuple[int, int]] = {}
        self.remembered: OrderedDict[str, int] = OrderedDict()
        self.node_sequences: dict[str, int] = {}
        # A newer answer to a job replaces an older one that has not gone out.
        self.answers: OrderedDict[str, Answer] = OrderedDict()
        self.next_audit = 0.0
        self.audit_cursor = ""
        self._in_flight: list[Answer] = []
        self._awaited: list[str] = []
        self._verdicts: dict[Line, Verdict] = {}
        self._fleet_changed_in_round = False
        self._forget_at: float | None = 0.0

    @property
    def config(self) -> Config:
        return self.scheduler.config

    @property
    def is_quiet(self) -> bool:
        """No round or delivery is under way, so a snapshot would miss nothing."""
        return not self._in_flight and self.rounds.current is None

    def hear(self, message: Message, now: float) -> None:
        match message:
            case Configured():
                if message.config.version > self.config.version:
                    self.scheduler.configure(message.config)
                    self._fleet_changed()
            case NodeNews():
                self._hear_node(message, now)
            case Drain():
                node = self.scheduler.fleet.nodes.get(message.node)
                for job in node.jobs if node else ():
                    self._notify(job, "drain")
            case CancelSet():
                self._cancel_set(message)
            case LiftQuarantine():
                self.lessons.lift_quarantine(message.node, now)
            case ClearCooldown():
                self.lessons.clear_cooldown(message, now)
            case _:
                for job, delay in (
                    self.lessons.hear(message.job, message.report, now) if message.report else ()
                ):
                    self._cool_down(job, delay)
                self._hear_job(message, now)

    def step(self, now: float) -> Instructions:
        todo = Instructions()
        self._forget_absent_nodes(now)
        self.lessons.release_nodes(now)
        self._plan_orphans(todo, now)
        for booking in self.scheduler.place(now, _MOST_STEPS):
            self._grant(booking)
            self.next_audit = min(self.next_audit, now + AUDIT_INTERVAL)
        self._apply_verdicts()
        if self._round_wanted() and now >= self.rounds.due_at(self.config):
            unplaced = (Question(queue=line.queue.name, shape=line.asked) for line in self.scheduler.misfits)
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
            if case := self.rounds.in_round.pop(plan.job, None):
                self._send_plan(plan, case, now)
        self.rounds.finish()
        if result and not self._fleet_changed_in_round:
            for question, verdict in zip(work.unplaced, result.unplaced, strict=True):
                line = self.scheduler.backlog.lines.get((question.queue, question.shape.key))
                if line and verdict and not verdict.fits and line in self.scheduler.misfits:
                    del self.scheduler.misfits[line]
                    self._verdicts[line] = verdict
                    if verdict.may_wait:
                        for job in _jobs_in(line.lanes.values()):
                            self._notify(job, "waiting", verdict.message)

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

    def _hear_job(self, message: Ask | Running | Failed | Idle, now: float) -> None:
        job = message.job
        if isinstance(message, Ask) and message.is_awaited:
            self._awaited.append(job)
        last_sequence, last_attempt = self.heard.get(job) or (self.remembered.get(job, -1), 0)
        if message.sequence <= last_sequence:
            if self.revision and message.sequence == last_sequence and isinstance(message, Ask):
                self._repeat_grant(job)
            return
        self.remembered.pop(job, None)
        self.heard[job] = message.sequence, message.attempt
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
                if not self.rounds.case_of(job):
                    self.rounds.gathered[job] = message.case
            case Idle():
                self.gone((job,))

    def _repeat_grant(self, job: str) -> None:
        if (booking := self.scheduler.bookings.get(job)) and job not in self.answers:
            self._grant(booking)

    def _admit(self, ask: Ask, now: float) -> None:
        backlog, shape = self.scheduler.backlog, self.lessons.shape_for(ask)
        one_shape_too_many = len(backlog.lines) >= MOST_SHAPES and (ask.queue, shape.key) not in backlog.lines
        if ask.job not in backlog.waiters and (
            len(backlog.waiters) >= self.most_waiting or one_shape_too_many
        ):
            self._turn_away(ask.job)
            return
        if delay := self.lessons.owed_delay(ask, now):
            self._cool_down(ask.job, delay)
            return
        line = self.scheduler.add(ask.job, ask.queue, ask.job_set, shape, ask.priority, ask.age, now)
        if (verdict := self._verdicts.get(line)) and verdict.may_wait:
            self._notify(ask.job, "waiting", verdict.message)

    def _turn_away(self, job: str) -> None:
        self._notify(job, "full")
        self._dismiss(job)

    def _cool_down(self, job: str, delay: float) -> None:
        self.answers[job] = CoolDown(job=job, attempt=self.heard[job][1], delay=delay)
        self._dismiss(job)

    def _dismiss(self, job: str) -> None:
        self.lessons.coolable.pop(job, None)
        self.scheduler.remove(job)
        self.rounds.drop(job)
        if heard := self.heard.pop(job, None):
            self.remembered[job] = heard[0]
            if len(self.remembered) > MOST_REMEMBERED:
                self.remembered.popitem(last=False)

    def _cancel_set(self, order: CancelSet) -> None:
        for (queue, name), job_set in list(self.scheduler.backlog.job_sets.items()):
            if name == order.job_set and order.queue in (None, queue):
                for job in _jobs_in(job_set.lanes.values()):
                    self._notify(job, "cancel")
                    self._dismiss(job)

    def _hear_node(self, news: NodeNews, now: float) -> None:
        name = news.spec.name
        if news.sequence <= self.node_sequences.get(name, -1):
            return
        self.node_sequences.pop(name, None)
        self.node_sequences[name] = news.sequence
        if len(self.node_sequences) > len(self.scheduler.fleet.nodes) + MOST_REMEMBERED:
            del self.node_sequences[next(iter(self.node_sequences))]
        node = self.scheduler.fleet.node(name)
        node.address, node.agent = news.address, news.agent
        spec = None if news.state == "gone" else news.spec
        if not spec:
            self.lessons.forget_node(name)
        away_since = (node.away_since or now) if news.state == "away" else None
        if not spec or (spec, away_since) != (node.spec, node.away_since):
            self.scheduler.set_node(name, spec, away_since)
            self._fleet_changed()

    def _fleet_changed(self) -> None:
        self._verdicts.clear()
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
                    self.lessons.forget_node(node.name)
                    self._fleet_changed()
        self._forget_at = min(deadlines, default=None)

    def _apply_verdicts(self) -> None:
        for line, verdict in list(self._verdicts.items()):
            if not verdict.may_wait and line.obstacle is Obstacle.FLEET:
                for job in _jobs_in(line.lanes.values()):
                    self._notify(job, "unschedulable", verdict.message)
                    self._dismiss(job)
            if not line.lanes:
                del self._verdicts[line]

    def _plan_orphans(self, todo: Instructions, now: float) -> None:
        for case in self.rounds.take_orphans(_MOST_PLANNED_ALONE):
            todo.warnings.append(f"The round gave no plan for job {case.job}. Planning it alone.")
            alone = RoundInput(pool=self.name, rulebook=Rulebook.covering([case], self.config), cases=(case,))
            self._send_plan(plan_now(alone, self.scheduler.view()).plans[0], case, now)

    def _round_wanted(self) -> bool:
        return self.rounds.current is None and bool(self.rounds.gathered or self.scheduler.misfits)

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
            self.lessons.next_release,
            self.next_audit or None,
        )
        return min((time for time in times if time is not None), default=None)

    def _grant(self, booking: Booking) -> None:
        nodes = [self.scheduler.fleet.nodes[seat.node] for seat in booking.seats]
        self.answers[booking.job] = Grant(
            job=booking.job,
            attempt=self.heard[booking.job][1],
            seats=booking.seats,
            agents=tuple(node.agent for node in nodes),
            memory=booking.resources[MEMORY],
            memory_reason=self.lessons.memory_reason(booking),
            first_address=nodes[0].address,
            config_version=self.config.version,
            node_lost_after=self.config.settings.node_lost_after,
        )

    def _send_plan(self, plan: Plan, case: Case, now: float) -> None:
        plan = self.lessons.finish(plan, case, now)
        self.answers[plan.job] = Planned(job=plan.job, attempt=plan.attempt, plan=plan)
        self._dismiss(plan.job)

    def _notify(self, job: str, kind: NoticeKind, message: str | None = None) -> None:
        self.answers[job] = Notice(job=job, attempt=self.heard[job][1], kind=kind, message=message)


def _jobs_in(lanes: Iterable[Lane]) -> list[str]:
    return [job for lane in lanes for _, _, job in lane.order]
