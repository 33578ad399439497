"""A scripted pack as it runs, whose indices can be cancelled or let go as a real node's can."""

from itertools import pairwise

from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.pack import PackCheck, PackProgress, holds_others_up
from mulligan.engine.model import moment
from mulligan.engine.retry.failure import Ending

_TERMINATED = 143
_MOMENT = 0.001


class ScriptedPack:
    def __init__(self, request: AttemptRequest, start: float) -> None:
        assert request.pack
        self._setting, self._first, self._start = request.spec.pack, request.pack.first, start
        self._script: list[tuple[Outcome, float]] = []
        # When each index was cancelled, by its position.
        self._cancelled = dict.fromkeys(request.pack.cancelled.cancellers, start)
        self._last: int | None = None

    def follow(self, outcomes: tuple[Outcome, ...], ends: tuple[float, ...]) -> None:
        """Take what each index would do if left alone, and how long after the start it would end."""
        durations = (ended - began for began, ended in pairwise((0, *ends)))
        self._script = list(zip(outcomes, durations, strict=True))

    @property
    def seconds_spared(self) -> float:
        if not (self._cancelled or self._last is not None):
            return 0
        spans = self._spans()
        return sum(each for _, each in self._script) - (spans[-1][2] - self._start if spans else 0)

    def outcomes_by(self, now: float) -> list[Outcome]:
        return [outcome for outcome, _, ended in self._spans() if ended <= now + _MOMENT]

    def check(self, check: PackCheck, now: float) -> PackProgress:
        self._cancelled = dict.fromkeys(check.cancel, now) | self._cancelled
        spans, done = self._spans(), self.outcomes_by(now)
        began = spans[len(done)][1] if len(done) < len(spans) else None
        reached = self._first + len(done) - (began is None)
        if check.closes or (began and holds_others_up(self._setting, seconds=now - began)):
            self._last = reached
        return PackProgress(
            outcomes=tuple(done[check.known :]),
            started_at=moment(began) if began else None,
            running_seconds=now - began if began else 0,
            reached=reached,
            is_closed=self._last is not None,
        )

    def _spans(self) -> list[tuple[Outcome, float, float]]:
        """Return each index's outcome, as a node would give it, with its start and end."""
        spans, began = [], self._start
        for position, (outcome, seconds) in enumerate(self._script, self._first):
            if self._last is not None and position > self._last:
                break
            cancelled_at, ended = self._cancelled.get(position, float("inf")), began + seconds
            if cancelled_at <= began:
                timed, ended = Outcome(ending=Ending.CANCELLED), began
            elif cancelled_at < ended:
                timed = Outcome(ending=Ending.CANCELLED, exit_code=_TERMINATED, started_at=moment(began))
                ended = cancelled_at
            else:
                timed = outcome.but(started_at=moment(began))
            spans.append((timed.but(finished_at=moment(ended)), began, ended))
            began = ended
        return spans
