"""What one webhook has yet to hear, and when it may next be called.

Events go in through the `handle` methods, and `step` gives the next instruction. Stored histories are
replayed through this, so the instructions for given events must not change. Sizes decide some of them.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from mulligan.engine.model import BATCH_BYTES, Model, json_bytes
from mulligan.engine.reports.announcement import (
    TERMINATED,
    Announcement,
    CauseCount,
    WebhookMessage,
    added_up,
    causes_of,
)

_BETWEEN_CALLS = 1.0
_FIRST_DELAY, _LONGEST_DELAY = 2.0, 600.0
_LONGEST_TRYING = 24 * 3_600.0
# For a receiver that says that it is called too often, and not how long to wait.
_LONGEST_GUESSED_PAUSE = 60.0
# How long a set's further ends are gathered after its first message, its second, and so on.
_HOLDS = (15.0, 60.0, 240.0, 600.0)
_FORGET_AFTER = 900.0
_FIRST_LOOK, _LONGEST_BETWEEN_LOOKS = 2.0, 60.0
_MOST_TOLD_SINGLY = 3
_MOST_SUM_BYTES = 48_000
_MOST_KNOWN_DELIVERIES, _MOST_KNOWN_SETS = 1_000, 200


class Reply(Model):
    """How a call went. The words hold no part of the URL."""

    problem: str | None = None
    retry_after: float | None = None
    is_rate_limited: bool = False


class SetKey(Model):
    queue: str
    id: str


class _Waiting(Model):
    """A message that no longer changes, so that each of its tries is the same."""

    message: WebhookMessage
    due: float
    tries: int = 0
    first_tried: float | None = None


class _Gathering(Model):
    """A set's ends of one state, which others may still join."""

    first_few: tuple[WebhookMessage, ...] = ()
    count: int = 0
    causes: tuple[CauseCount, ...] = ()
    due: float
    last_joined: float = 0
    look_at: float = 0

    @property
    def messages(self) -> tuple[WebhookMessage, ...]:
        if self.count <= _MOST_TOLD_SINGLY:
            return self.first_few
        return (self.first_few[0].but(count=self.count, causes=self.causes),)


class _Told(Model):
    at: float
    times: int

    @property
    def held_until(self) -> float:
        return self.at + _HOLDS[min(self.times, len(_HOLDS)) - 1]


class BacklogState(Model):
    format: Literal[1] = 1
    webhook: str
    waiting: tuple[_Waiting, ...] = ()
    gatherings: dict[str, _Gathering] = Field(default_factory=dict)
    told: dict[str, _Told] = Field(default_factory=dict)
    deliveries: tuple[str, ...] = ()
    not_before: float = 0
    times_limited: int = 0


class Send(NamedTuple):
    message: WebhookMessage


class LookAtSet(NamedTuple):
    """Find out whether a set has finished, in which case nothing is gained by holding its ends."""

    key: str
    job_set: SetKey


class WaitUntil(NamedTuple):
    until: float


class WebhookBacklog:
    def __init__(self, state: BacklogState, now: float) -> None:
        self.webhook = state.webhook
        self._waiting = list(state.waiting)
        self._gatherings, self._told = dict(state.gatherings), dict(state.told)
        self._deliveries = dict.fromkeys(state.deliveries)
        self._not_before, self._times_limited = state.not_before, state.times_limited
        self._sending: _Waiting | None = None
        self._last_active = now

    @property
    def state(self) -> BacklogState:
        """All that the next run needs. No call may be under way."""
        return BacklogState(
            webhook=self.webhook,
            waiting=tuple(self._waiting),
            gatherings=self._gatherings,
            told=self._told,
            deliveries=tuple(self._deliveries),
            not_before=self._not_before,
            times_limited=self._times_limited,
        )

    @property
    def is_full(self) -> bool:
        return json_bytes([self._waiting, self._gatherings]) >= BATCH_BYTES

    def has_first_try_by(self, time: float) -> bool:
        """Whether a call is under way, or something that was never tried may be by then."""
        has_untried = bool(self._gatherings) or any(not each.tries for each in self._waiting)
        return bool(self._sending) or (has_untried and self._not_before <= time)

    def step(self, now: float) -> Send | LookAtSet | WaitUntil | None:
        """Give the next instruction, or None once there is nothing left to tell or to remember."""
        if not (self._waiting or self._gatherings):
            until = max(self._last_active + _FORGET_AFTER, self._not_before)
            return WaitUntil(until) if now < until else None
        due = min((*(each.due for each in self._waiting), *(each.due for each in self._gatherings.values())))
        if max(due, self._not_before) <= now:
            return self._send(due, now)
        for key, gathering in self._gatherings.items():
            if max(gathering.look_at, self._not_before) <= now:
                first = gathering.first_few[0].announcement
                return LookAtSet(key, SetKey(queue=first.queue, id=first.job_set_id))
        return WaitUntil(
            max(min([due, *(each.look_at for each in self._gatherings.values())]), self._not_before)
        )

    def handle_end(self, end: WebhookMessage, now: float) -> None:
        if end.delivery_id in self._deliveries:
            return
        self._deliveries[end.delivery_id], self._last_active = None, now
        if len(self._deliveries) > _MOST_KNOWN_DELIVERIES:
            del self._deliveries[next(iter(self._deliveries))]
        if end.announcement.is_array:
            self._waiting.append(_Waiting(message=end, due=now))
        else:
            self._gather(end, now)

    def handle_reply(self, reply: Reply, now: float) -> WebhookMessage | None:
        """Take the reply to the last `Send`. Return its message if that is now given up."""
        sent, self._sending, self._last_active = self._sending, None, now
        assert sent
        self._times_limited = self._times_limited + 1 if reply.is_rate_limited else 0
        guessed = min(_delay(self._times_limited), _LONGEST_GUESSED_PAUSE) if reply.is_rate_limited else 0
        # From the reply, so that calls are a second apart at the receiver, however long each took.
        self._not_before = now + max(reply.retry_after or guessed, _BETWEEN_CALLS)
        if not reply.problem:
            return None
        first_tried = now if sent.first_tried is None else sent.first_tried
        if now - first_tried >= _LONGEST_TRYING:
            return sent.message
        # Behind all that comes during the pause, in case it is this message that the receiver refuses.
        due = max(now + _delay(sent.tries + 1), self._not_before)
        self._waiting.append(sent.but(due=due, tries=sent.tries + 1, first_tried=first_tried))
        return None

    def handle_look(self, key: str, has_finished: bool, now: float) -> None:
        if not (gathering := self._gatherings.get(key)):
            return
        if has_finished:
            self._gatherings[key] = gathering.but(due=min(gathering.due, now))
        else:
            quiet = min(max(now - gathering.last_joined, _FIRST_LOOK), _LONGEST_BETWEEN_LOOKS)
            self._gatherings[key] = gathering.but(look_at=now + quiet)

    def handle_flush(self, now: float) -> None:
        self._gatherings = {key: each.but(due=min(each.due, now)) for key, each in self._gatherings.items()}

    def _gather(self, end: WebhookMessage, now: float) -> None:
        key = _key_of(end.announcement)
        told = self._told.get(key)
        gathering = self._gatherings.get(key) or _Gathering(due=max(told.held_until, now) if told else now)
        self._gatherings[key] = gathering = gathering.but(
            first_few=(*gathering.first_few, end)[:_MOST_TOLD_SINGLY],
            count=gathering.count + 1,
            causes=added_up((*gathering.causes, *causes_of(end.announcement))),
            last_joined=now,
            look_at=now + _FIRST_LOOK,
        )
        if json_bytes(gathering.causes) >= _MOST_SUM_BYTES:
            self._close(key, now)

    def _close(self, key: str, now: float) -> None:
        gathering = self._gatherings.pop(key)
        self._waiting += (_Waiting(message=each, due=min(gathering.due, now)) for each in gathering.messages)
        last = self._told.pop(key, None)
        times = last.times if last and now - last.at < _FORGET_AFTER else 0
        self._told[key] = _Told(at=now, times=times + 1)
        if len(self._told) > _MOST_KNOWN_SETS:
            del self._told[next(iter(self._told))]

    def _send(self, due: float, now: float) -> Send:
        """Send what has been due longest. A gathering stays open until its turn, so a pause sums more."""
        if key := next((key for key, each in self._gatherings.items() if each.due == due), None):
            self._close(key, now)
        self._sending = min(self._waiting, key=lambda each: (each.due, each.tries))
        self._waiting.remove(self._sending)
        return Send(self._sending.message)


def _key_of(end: Announcement) -> str:
    """Name an end's gathering. States are kept apart, so that successes never hold a first failure back."""
    return f"{TERMINATED if end.reason == TERMINATED else end.state} {end.queue} {end.job_set_id}"


def _delay(failures: int) -> float:
    return min(_FIRST_DELAY * 2.0 ** min(failures - 1, 20), _LONGEST_DELAY)
