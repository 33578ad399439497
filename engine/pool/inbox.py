"""The signals that the pool has yet to read. They stay as text until then, since reading takes time."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Inbox, Message, NodeUpdate
from mulligan.engine.words import shortened

# The work of one workflow task, in bytes read. A node's update also touches every index of nodes.
_MOST_WORK = 1_000_000
_WORK_OF_A_NODE = 2_000
_MOST_WARNINGS = 20


@contextmanager
def skip_if_unreadable(what: str, warnings: list[str]) -> Iterator[None]:
    """Add a warning in place of any error, so that one piece of input loses only itself."""
    try:
        yield
    except Exception as error:
        if len(warnings) < _MOST_WARNINGS:
            warnings.append(f"Skipped {what}, which cannot be read: {shortened(repr(error), 500)}")


def messages_in(signal: str | bytes, warnings: list[str]) -> list[Message]:
    """Return the messages of a signal that can be read. A signal holds those of many jobs."""
    try:
        return list(Inbox.model_validate_json(signal).messages)
    except ValidationError:
        messages: list[Message] = []
    with skip_if_unreadable("a signal", warnings):
        inbox = from_json(signal)
        Inbox.model_validate(inbox | {"messages": []})
        for message in inbox["messages"]:
            with skip_if_unreadable("a message", warnings):
                messages += Inbox.model_validate_json(to_json({"messages": [message]})).messages
    return messages


class UnreadSignals:
    def __init__(self) -> None:
        self.signals: deque[str] = deque()

    def take_all(self) -> deque[str]:
        taken, self.signals = self.signals, deque()
        return taken

    def read_some(self, pool: PoolMachine, now: float) -> list[str]:
        """Give the pool as many signals as one workflow task has time for. Return warnings."""
        work, warnings = 0, list[str]()
        while self.signals and work < _MOST_WORK:
            signal = self.signals.popleft()
            work += len(signal)
            for message in messages_in(signal, warnings):
                pool.handle(message, now)
                if isinstance(message, NodeUpdate):
                    work += _WORK_OF_A_NODE
        return warnings
