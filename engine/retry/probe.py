"""Queries of fit, asked in batches: once per queue and scheduling key."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from mulligan.engine.scheduling.fit import FitQuery, FitResult, FleetView, check_fit

MOST_CALLS = 3
CALL_SECONDS = 5.0
QUEUE_SECONDS = 1.0
_PAUSE_SECONDS = 0.2


def _class_of(query: FitQuery) -> Hashable:
    return query.queue, query.shape.key


class Probe:
    """One gate's queries. `open_queries` is what the next call should ask, or nothing."""

    def __init__(self, queries: Iterable[FitQuery]) -> None:
        self._open = {_class_of(query): query for query in queries}
        self.queries = list(self._open.values())
        self._fit_results: dict[Hashable, FitResult] = {}
        self.calls = 0

    @property
    def open_queries(self) -> list[FitQuery]:
        return list(self._open.values()) if self.calls < MOST_CALLS else []

    @property
    def pause_before_call(self) -> float:
        return _PAUSE_SECONDS * self.calls

    @property
    def answered(self) -> int:
        return len(self._fit_results)

    def record(self, fit_results: Sequence[FitResult | None]) -> None:
        """Record one call's answers, in the order asked. A failed call has none."""
        self.calls += 1
        for key, fit in zip(list(self._open), fit_results, strict=False):
            if fit:
                self._fit_results[key] = fit
                del self._open[key]

    def fit(self, query: FitQuery) -> FitResult | None:
        return self._fit_results.get(_class_of(query))


def answer_in_time(
    queries: Sequence[FitQuery], fleet: FleetView, clock: Callable[[], float]
) -> list[FitResult | None]:
    """Answer one call's queries. A budget per queue keeps its many shapes from using the others' time."""
    fit_results: list[FitResult | None] = []
    used: dict[str, float] = {}
    began = last = clock()
    for query in queries:
        if last - began >= CALL_SECONDS or used.get(query.queue, 0) >= QUEUE_SECONDS:
            fit_results.append(None)
            continue
        fit_results.append(check_fit(query, fleet))
        before, last = last, clock()
        used[query.queue] = used.get(query.queue, 0) + last - before
    return fit_results
