"""The signals that the pool has yet to read. They stay as text until then, since reading takes time."""

from collections import deque

from pydantic import ValidationError

from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import Inbox, NodeUpdate
from mulligan.engine.words import shortened

# The work of one workflow task, in bytes read. A node's update also touches every index of nodes.
_MOST_WORK = 1_000_000
_WORK_OF_A_NODE = 2_000


class UnreadSignals:
    def __init__(self) -> None:
        self.signals: deque[str] = deque()

    def take_all(self) -> deque[str]:
        taken, self.signals = self.signals, deque()
        return taken

    def read_some(self, pool: PoolMachine, now: float) -> list[str]:
        """Gives the pool as many as one workflow task has time for. Returns warnings."""
        work, warnings = 0, []
        while self.signals and work < _MOST_WORK:
            signal = self.signals.popleft()
            work += len(signal)
            try:
                messages = Inbox.model_validate_json(signal).messages
            except ValidationError as error:
                warnings.append(f"Dropped a signal that the pool cannot read: {shortened(str(error), 500)}")
                continue
            for message in messages:
                pool.handle(message, now)
                work += _WORK_OF_A_NODE * isinstance(message, NodeUpdate)
        return warnings
