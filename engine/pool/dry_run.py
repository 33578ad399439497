"""Finds the input that made a run of the pool fail, by giving each message alone to an idle pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from mulligan.engine.model import json_bytes
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    MOST_REJECTED,
    Configured,
    JobUpdate,
    Message,
    NodeUpdate,
    Receipt,
    fingerprint_of,
)
from mulligan.engine.retry.round import plan_now
from mulligan.engine.spec.config import Config
from mulligan.engine.words import shortened

# The most cpu time for one message. A workflow task may take 2 s.
_SLOWEST_MESSAGE = 1.5
_LONGEST_DRY_RUN = 10.0
_MOST_STEPS = 5
_MOST_REASON_BYTES = 400
_START = 1e9


class PoisonMessage(NamedTuple):
    message: Message
    reason: str

    @property
    def subject(self) -> str:
        match self.message:
            case JobUpdate():
                return f"the {self.message.kind} message of job {self.message.job}"
            case NodeUpdate():
                return f"node {self.message.spec.name}"
            case Configured():
                return f"version {self.message.config.version} of the configuration"
        return f"a {self.message.kind} message"


class DryRun:
    def __init__(self, config: Config, cpu_time: Callable[[], float]) -> None:
        self._config, self._cpu_time = config, cpu_time
        self._nodes: list[NodeUpdate] = []
        self._pool = PoolMachine("dry-run", config)
        self._now = _START

    def poison_messages(
        self, nodes: Iterable[NodeUpdate], messages: Sequence[Message]
    ) -> Iterator[PoisonMessage]:
        """Yield the poison messages. Try the nodes, which stay, and then the rest, the latest first."""
        for node in nodes:
            if poison := self.try_alone(node):
                yield poison
            else:
                self._nodes.append(node)
        give_up, tried, found = self._cpu_time() + _LONGEST_DRY_RUN, set(), 0
        for message in reversed(messages):
            if self._cpu_time() >= give_up or found == MOST_REJECTED:
                return
            if (
                not isinstance(message, NodeUpdate | Configured)
                and (key := fingerprint_of(message)) not in tried
            ):
                tried.add(key)
                if poison := self.try_alone(message):
                    found += 1
                    yield poison

    def try_alone(self, message: Message) -> PoisonMessage | None:
        began = self._cpu_time()
        try:
            self._play(message)
            if (seconds := self._cpu_time() - began) < _SLOWEST_MESSAGE:
                return None
            cause = f"it took {seconds:.1f} s"
        except Exception as error:
            cause = repr(error)
        self._pool = PoolMachine("dry-run", self._config)
        for node in self._nodes:
            self._pool.handle(node, self._now)
        reason = f"It was set aside, because it made the pool fail: {cause}."
        return PoisonMessage(message, shortened(reason, _MOST_REASON_BYTES))

    def _play(self, message: Message) -> None:
        pool = self._pool
        if isinstance(message, JobUpdate):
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
        if isinstance(message, JobUpdate):
            pool.gone((message.job,))
            pool.remembered.clear()
