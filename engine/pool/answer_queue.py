"""What the pool has yet to send to its jobs. One batch of each kind is under way at a time."""

from collections import OrderedDict
from itertools import islice

from mulligan.engine.model import first_batch
from mulligan.engine.pool.messages import Answer, Receipt

_MOST_ANSWERS = 200
# Cancellations are sent at the workers' pace, and the pool cannot continue as new meanwhile.
MOST_CANCELLATIONS = 60
_MOST_RESTATED = 500


class AnswerQueue:
    def __init__(self, batch_size: int = _MOST_ANSWERS) -> None:
        self._batch_size = batch_size
        # A newer answer to a job replaces an older one that has not gone out.
        self.unsent: OrderedDict[str, Answer] = OrderedDict()
        # Jobs whose answer or failure did not fit in a snapshot. Each is asked for its state again.
        self.to_restate: dict[str, None] = {}
        self._in_flight: list[Answer] = []
        self._is_restating = False

    @property
    def is_quiet(self) -> bool:
        return not (self._in_flight or self._is_restating)

    def add(self, answer: Answer) -> None:
        self.unsent[answer.job] = answer

    def next_delivery(self) -> list[Answer]:
        if self._in_flight:
            return []
        self._in_flight = first_batch(self.unsent.values(), self._batch_size)
        for answer in self._in_flight:
            del self.unsent[answer.job]
        return self._in_flight

    def delivered(self, receipt: Receipt) -> None:
        sent, self._in_flight = self._in_flight, []
        for answer in sent:
            if answer.job in receipt.undelivered:
                self.unsent.setdefault(answer.job, answer)

    def next_to_restate(self) -> list[str]:
        if self._is_restating:
            return []
        jobs = list(islice(self.to_restate, _MOST_RESTATED))
        for job in jobs:
            del self.to_restate[job]
        self._is_restating = bool(jobs)
        return jobs

    def restated(self) -> None:
        self._is_restating = False
