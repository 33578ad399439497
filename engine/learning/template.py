"""One template's statistics. Attempts may be reported in any order."""

from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median_high

from mulligan.engine.learning.memory_size import MOST_SAMPLES, Sample, choose_size, relevant, sample_of
from mulligan.engine.learning.report import AttemptReport, AttemptResult
from mulligan.engine.learning.savings import Savings
from mulligan.engine.scheduling.booking_target import target_for
from mulligan.engine.scheduling.shape import Sizing
from mulligan.engine.spec.policy import Cooldown
from mulligan.engine.spec.quantities import describe_memory

MOST_INDICES = 1_000
NO_INDEX = -1
_FAILURES_KEPT = 3
_KEPT_AFTER_ONE_SAMPLE = 0.75


@dataclass(slots=True)
class Template:
    queue: str
    name: str
    attempts: int = 0
    successes: int = 0
    failures: int = 0
    # The run time of all successes and failures.
    total_seconds: float = 0
    last_finish: float = 0
    last_result: AttemptResult | None = None
    retries_in_a_row: int = 0
    request: int = 0
    samples: list[Sample] = field(default_factory=list)
    outgrown: int = 0
    # The times of failures by index, with the index that failed longest ago first.
    failure_times: dict[int, list[float]] = field(default_factory=dict)
    last_failure: float = 0
    # An operator cleared all failures up to here.
    cleared_at: float = 0
    cooldown: Cooldown | None = None
    was_elastic: bool = False
    last_success: float = 0
    # The first of the failures in a row that last began or renewed the cooldown.
    failing_since: float = 0
    savings: Savings | None = None

    def record(self, report: AttemptReport, cooldown: Cooldown | None) -> None:
        index = NO_INDEX if report.index is None else report.index
        self.attempts += report.runs
        if report.savings:
            self.savings = self.savings.plus(report.savings) if self.savings else report.savings
        if report.finished_at >= self.last_finish:
            self.last_finish, self.last_result, self.request = (
                report.finished_at,
                report.result,
                report.request,
            )
            self.was_elastic = report.was_elastic
            if report.result != "Failed":
                self.retries_in_a_row = 0
        self.outgrown = max(self.outgrown, report.outgrew or 0)
        if report.result == "Succeeded":
            self.successes += report.runs
            self.total_seconds += report.seconds * report.runs
            self.last_success = max(self.last_success, report.finished_at)
            self._forget_failures(report.indices or [index], report.finished_at)
            if report.peak:
                self.samples = [
                    *self.samples[1 - MOST_SAMPLES :],
                    sample_of(
                        report.peak, report.seconds, report.request, may_miss_peak=report.may_miss_peak
                    ),
                ]
        elif report.result == "Failed":
            self.failures += 1
            self.total_seconds += report.seconds
            # An index reports in order. The jobs outside arrays do not, so a failure may trail a success.
            is_overtaken = index == NO_INDEX and report.finished_at <= self.last_success
            if report.finished_at > self.cleared_at and not is_overtaken:
                self._record_failure(index, report.finished_at, cooldown)

    @property
    def mean_seconds(self) -> float | None:
        ran = self.successes + self.failures
        return round(self.total_seconds / ran, 3) if ran else None

    @property
    def _true_peaks(self) -> list[Sample]:
        return [each for each in self.samples if not each.may_miss_peak]

    def clear(self, at: float) -> None:
        self.cleared_at = max(self.cleared_at, at)
        self._forget_failures(self.failure_times, at)

    def cooling_until(self, now: float) -> float | None:
        until = self.last_failure + self.cooldown.expires_after if self.cooldown else 0
        return until if until > now else None

    def cooldown_delay(self, now: float, index: int | None = None) -> float:
        """Return the delay for every job while none succeeds, else only for an index that keeps failing."""
        if not (self.cooldown and self.cooling_until(now)):
            return 0
        is_slowed = self.failing_since >= self.last_success or (
            index is not None and self._keeps_failing(index, now)
        )
        return self.cooldown.delay if is_slowed else 0

    def size(self, request: int, sizing: Sizing) -> int:
        if not self._true_peaks and not sizing.misses and self.outgrown >= request:
            size = self.outgrown * 2
        else:
            size = choose_size(self._true_peaks, request, sizing)
        return sizing.pinned or min(size, max(sizing.most or size, request))

    def first_booking(self, request: int) -> int:
        """Choose an elastic job's first booking. Outgrowing it is free, so it need only fit a typical job."""
        if not (peaks := [each.peak for each in relevant(self.samples, request)]):
            return request
        typical = median_high(peaks)
        if typical > request:
            return target_for(typical)
        return max(min(target_for(typical), request), self.least_booking(request))

    def least_booking(self, request: int) -> int:
        """Bound what a lone sample can take off a booking. It may be of a trial, or of an unrelated job."""
        return int(request * _KEPT_AFTER_ONE_SAMPLE) if len(relevant(self.samples, request)) == 1 else 0

    def size_reason(self, size: int, request: int, sizing: Sizing, *, is_booking: bool = False) -> str:
        asked = f"The job asked for {describe_memory(request)}."
        if sizing.pinned:
            return f"As before, since the node may have been at fault. {asked}"
        if sizing.misses:
            return f"Grown, because our guess of {describe_memory(sizing.too_small)} was too small. {asked}"
        if size == request:
            return "As requested. The template's history gives no better size."
        if not (
            peaks := [
                each.peak for each in relevant(self.samples if is_booking else self._true_peaks, request)
            ]
        ):
            return (
                f"An earlier job of template {self.name} ran out of {describe_memory(self.outgrown)}. {asked}"
            )
        span = " to ".join(dict.fromkeys(map(describe_memory, (min(peaks), max(peaks)))))
        runs = "1 run" if len(peaks) == 1 else f"{len(peaks)} runs"
        return f"Learned from {runs} of template {self.name}, which peaked at {span}. {asked}"

    def _record_failure(self, index: int, at: float, cooldown: Cooldown | None) -> None:
        if not self.cooling_until(at):
            self.cooldown = None
        self.last_failure = max(self.last_failure, at)
        times = self.failure_times[index] = self.failure_times.pop(index, [])
        insort(times, at)
        del times[: -max(_FAILURES_KEPT, cooldown.after_failures if cooldown else 0)]
        if len(self.failure_times) > MOST_INDICES:
            del self.failure_times[next(iter(self.failure_times))]
        if cooldown and _in_a_row(times, cooldown):
            self.cooldown = cooldown
            self.failing_since = max(self.failing_since, times[-cooldown.after_failures])

    def _forget_failures(self, indices: Iterable[int], up_to: float) -> None:
        """Forget these indices' failures, and end the cooldown unless another is still failing in a row."""
        if not (failing := self.failure_times.keys() & indices):
            return
        for index in failing:
            self.failure_times[index] = [time for time in self.failure_times[index] if time > up_to]
            if not self.failure_times[index]:
                del self.failure_times[index]
        if not any(self._keeps_failing(index, up_to) for index in self.failure_times):
            self.cooldown = None

    def _keeps_failing(self, index: int, now: float) -> bool:
        times, cooldown = self.failure_times.get(index, []), self.cooldown
        return bool(cooldown and _in_a_row(times, cooldown) and now < times[-1] + cooldown.expires_after)


def _in_a_row(times: list[float], cooldown: Cooldown) -> bool:
    return (
        len(times) >= cooldown.after_failures
        and times[-1] - times[-cooldown.after_failures] <= cooldown.within
    )
