"""How what attempts held and used compares with what their jobs asked for."""

from collections.abc import Iterable
from typing import Self

from mulligan.engine.model import Model, Number

_SECONDS_AN_HOUR = 3600


class SavingsInHours(Model):
    """This is JSON that users read, so a field here is permanent. Memory is in GiB."""

    memory_hours_requested: Number
    # Requested less booked, and so below zero if more was booked.
    memory_hours_saved: Number
    # What was booked above a request. It has been taken off what was saved.
    memory_hours_over_request: Number
    # Of the attempts whose cpu time is known.
    cpu_hours_requested: Number
    cpu_hours_unused: Number
    # Of the attempts that succeeded.
    time_limit_hours_requested: Number
    time_limit_hours_unused: Number


class Savings(Model):
    """The same in seconds. Memos and the pool's snapshot store it."""

    memory: Number = 0
    memory_saved: Number = 0
    memory_over: Number = 0
    cpu: Number = 0
    cpu_unused: Number = 0
    time_limit: Number = 0
    time_limit_unused: Number = 0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for each in parts:
            total = total.plus(each)
        return total

    def plus(self, other: Self, times: float = 1) -> Self:
        return self.but(**{name: round(own + getattr(other, name) * times, 6) for name, own in self})

    def in_hours(self) -> SavingsInHours:
        return SavingsInHours(
            memory_hours_requested=hours_of(self.memory),
            memory_hours_saved=hours_of(self.memory_saved),
            memory_hours_over_request=hours_of(self.memory_over),
            cpu_hours_requested=hours_of(self.cpu),
            cpu_hours_unused=hours_of(self.cpu_unused),
            time_limit_hours_requested=hours_of(self.time_limit),
            time_limit_hours_unused=hours_of(self.time_limit_unused),
        )


def hours_of(seconds: float) -> float:
    return round(seconds / _SECONDS_AN_HOUR, 6)
