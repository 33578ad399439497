"""Finds the input that made a run of the pool fail, by giving each message alone to an idle pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from mulligan.engine.model import json_bytes
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    MOST_SET_ASIDE,
    Configured,
    Message,
    NodeUpdate,
    Receipt,
    Statement,
    fingerprint_of,
)
from mulligan.engine.retry.round import plan_now
from mulligan.engine.spec.config import Config
from mulligan.engine.words import shortened

# The most cpu time for one message. A workflow task may take 2 s.
_SLOWEST_MESSAGE = 1.5
_LONGEST_TRIAL = 10.0
_MOST_STEPS = 5
_MOST_REASON_BYTES = 400
_START = 1e9


class Culprit(NamedTuple):
    message: Message
    reason: str

    @property
    def subject(self) -> str:
        match self.message:
            case Statement():
                return f"the {self.message.kind} message of job {self.message.job}"
            case NodeUpdate():
                return f"node {self.message.spec.name}"
            case Configured():
                return f"version {self.message.config.version} of the configuration"
        return f"a {self.message.kind} message"


class Trial:
    def __init__(self, config: Config, cpu_time: Callable[[], float]) -> None:
        self._config, self._cpu_time = config, cpu_time
        self._nodes: list[NodeUpdate] = []
        self._pool = PoolMachine("trial", config)
        self._now = _START

    def culprits(self, nodes: Iterable[NodeUpdate], messages: Sequence[Message]) -> Iterator[Culprit]:
        """Yield the culprits. Try the nodes, which then stay, and then other messages, the latest first."""
        for node in nodes:
            if culprit := self.try_alone(node):
                yield culprit
            else:
                self._nodes.append(node)
        give_up, tried, found = self._cpu_time() + _LONGEST_TRIAL, set(), 0
        for message in reversed(messages):
            if self._cpu_time() >= give_up or found == MOST_SET_ASIDE:
                return
            if (
                not isinstance(message, NodeUpdate | Configured)
                and (key := fingerprint_of(message)) not in tried
            ):
                tried.add(key)
                if culprit := self.try_alone(message):
                    found += 1
                    yield culprit

    def try_alone(self, message: Message) -> Culprit | None:
        began = self._cpu_time()
        try:
            self._play(message)
            if (seconds := self._cpu_time() - began) < _SLOWEST_MESSAGE:
                return None
            cause = f"it took {seconds:.1f} s"
        except Exception as error:
            cause = repr(error)
        self._pool = PoolMachine("trial", self._config)
        for node in self._nodes:
            self._pool.handle(node, self._now)
        reason = f"It was set aside, because it made the pool fail: {cause}."
        return Culprit(message, shortened(reason, _MOST_REASON_BYTES))

    def _play(self, message: Message) -> None:
        pool = self._pool
        if isinstance(message, Statement):
            # A report is sent only once, so one that fails cannot do so again.
            message = message.but(report=None)
        pool.handle(message, self._now)
        for _ in range(0 if isinstance(message, NodeUpdate) else _MOST_STEPS):
            self._now += self._config.settings.round_interval
            todo = pool.step(self._now)
            json_bytes((todo.deliver, todo.start_round))
            if todo.start_round:
                pool.round_finished(plan_now(todo.start_round, pool.scheduler.view()), self._now)
            pool.delivered(Receipt())
            pool.delivered(Receipt(), slowly=True)
            if not (todo.start_round or todo.deliver or pool.scheduler.pass_unfinished):
                break
        if isinstance(message, Statement):
            pool.gone((message.job,))
            pool.remembered.clear()
