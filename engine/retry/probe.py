"""Questions of fit, asked in batches: once per queue and scheduling key."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from mulligan.engine.scheduling.fit import FleetView, Question, Verdict, judge

MOST_CALLS = 3
CALL_SECONDS = 5.0
QUEUE_SECONDS = 1.0


def _class_of(question: Question) -> Hashable:
    return question.queue, question.shape.key


class Probe:
    """One gate's questions. `open_questions` is what the next call should ask, or nothing."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._open = {_class_of(question): question for question in questions}
        self.questions = list(self._open.values())
        self._verdicts: dict[Hashable, Verdict] = {}
        self.calls = 0

    @property
    def open_questions(self) -> list[Question]:
        return list(self._open.values()) if self.calls < MOST_CALLS else []

    @property
    def answered(self) -> int:
        return len(self._verdicts)

    def record(self, verdicts: Sequence[Verdict | None]) -> None:
        """Takes one call's answers in the order asked. A failed call has none."""
        self.calls += 1
        for key, verdict in zip(list(self._open), verdicts, strict=False):
            if verdict:
                self._verdicts[key] = verdict
                del self._open[key]

    def verdict(self, question: Question) -> Verdict | None:
        return self._verdicts.get(_class_of(question))


def answer_in_time(
    questions: Sequence[Question], fleet: FleetView, clock: Callable[[], float]
) -> list[Verdict | None]:
    """One call. The budget per queue keeps one queue's many shapes from using up the others' time."""
    verdicts: list[Verdict | None] = []
    used: dict[str, float] = {}
    began = last = clock()
    for question in questions:
        if last - began >= CALL_SECONDS or used.get(question.queue, 0) >= QUEUE_SECONDS:
            verdicts.append(None)
            continue
        verdicts.append(judge(question, fleet))
        before, last = last, clock()
        used[question.queue] = used.get(question.queue, 0) + last - before
    return verdicts
