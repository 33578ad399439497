"""Adds up what jobs have held and used. This is JSON that users read, so a field here is permanent."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from mulligan.engine.learning.savings import Savings, hours_of
from mulligan.engine.model import Model, Moment, Number
from mulligan.engine.pilots.messages import PilotRecord
from mulligan.engine.reports.usage import JobUsage, ResourceTime
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY

UsageGrouping = Literal["queue", "user", "template"]


class Account(Model):
    """The totals of one queue, user or template. Memory is in GiB."""

    name: str
    jobs: int
    cpu_hours_booked: Number
    cpu_hours_used: Number
    gpu_hours_booked: Number
    memory_hours_booked: Number
    memory_hours_used: Number
    cpu_hours_wasted: Number
    gpu_hours_wasted: Number
    memory_hours_wasted: Number
    jobs_rescued: int
    cpu_hours_rescued: Number
    gpu_hours_rescued: Number
    memory_hours_rescued: Number
    # These are as in `SavingsInHours`.
    memory_hours_requested: Number
    memory_hours_saved: Number
    memory_hours_over_request: Number
    cpu_hours_requested: Number
    cpu_hours_unused: Number
    time_limit_hours_requested: Number
    time_limit_hours_unused: Number
    # The jobs that those leave out, since they ended under a release that did not compare.
    jobs_not_compared: int


class PilotAccount(Model):
    """What one group's pilots were allocated, and how much of that jobs held. Memory is in GiB."""

    group: str
    pilots: int
    cpu_hours_charged: Number
    cpu_hours_booked: Number
    gpu_hours_charged: Number
    gpu_hours_booked: Number
    memory_hours_charged: Number
    memory_hours_booked: Number


class UsageReport(Model):
    since: Moment
    # Temporal has forgotten the jobs that ended before this.
    visible_since: Moment
    by: UsageGrouping
    rows: list[Account]
    total: Account
    # Jobs that have run, but whose records could not be had.
    unread_jobs: int
    pilots: list[PilotAccount]


@dataclass
class _Sums:
    jobs: int = 0
    jobs_rescued: int = 0
    booked: ResourceTime = field(default_factory=ResourceTime)
    used: ResourceTime = field(default_factory=ResourceTime)
    wasted: ResourceTime = field(default_factory=ResourceTime)
    rescued: ResourceTime = field(default_factory=ResourceTime)
    savings: Savings = field(default_factory=Savings)
    jobs_not_compared: int = 0

    def add(self, usage: JobUsage, part: float) -> None:
        self.jobs += usage.jobs
        self.booked, self.used = self.booked.plus(usage.booked, part), self.used.plus(usage.used, part)
        self.wasted = self.wasted.plus(usage.wasted, part)
        if usage.savings:
            self.savings = self.savings.plus(usage.savings, part)
        else:
            self.jobs_not_compared += usage.jobs
        if usage.rescued:
            self.jobs_rescued += 1
            self.rescued = self.rescued.plus(usage.rescued, part)

    def as_account(self, name: str) -> Account:
        return Account(
            name=name,
            jobs=self.jobs,
            cpu_hours_booked=hours_of(self.booked.cpu),
            cpu_hours_used=hours_of(self.used.cpu),
            gpu_hours_booked=hours_of(self.booked.gpu),
            memory_hours_booked=hours_of(self.booked.memory),
            memory_hours_used=hours_of(self.used.memory),
            cpu_hours_wasted=hours_of(self.wasted.cpu),
            gpu_hours_wasted=hours_of(self.wasted.gpu),
            memory_hours_wasted=hours_of(self.wasted.memory),
            jobs_rescued=self.jobs_rescued,
            cpu_hours_rescued=hours_of(self.rescued.cpu),
            gpu_hours_rescued=hours_of(self.rescued.gpu),
            memory_hours_rescued=hours_of(self.rescued.memory),
            **dict(self.savings.in_hours()),
            jobs_not_compared=self.jobs_not_compared,
        )


class Ledger:
    def __init__(self, since: float) -> None:
        self._since = since
        self._by_name: dict[str, _Sums] = defaultdict(_Sums)
        self._total = _Sums()

    def add(self, name: str, usage: JobUsage) -> None:
        """Add a job's usage. One that began before the period counts by the part that lies within."""
        if usage.ended < self._since:
            return
        part = 1 if usage.began >= self._since else (usage.ended - self._since) / (usage.ended - usage.began)
        self._by_name[name].add(usage, part)
        self._total.add(usage, part)

    @property
    def accounts(self) -> list[Account]:
        return [sums.as_account(name) for name, sums in sorted(self._by_name.items())]

    @property
    def total(self) -> Account:
        return self._total.as_account("total")


def pilot_accounts(records: Iterable[PilotRecord], since: float) -> list[PilotAccount]:
    """Add up each group's pilots. One that began before the period counts by the part that lies within."""
    groups: dict[str, list[PilotRecord]] = defaultdict(list)
    for each in records:
        if each.ended >= since:
            groups[each.group].append(each)
    accounts = []
    for group, pilots in sorted(groups.items()):
        hours = {}
        for resource, unit in ((CPU, 1000), (GPU, 1), (MEMORY, 1 << 30)):
            charged = booked = 0.0
            for each in pilots:
                within = each.ended - max(each.began, since)
                charged += each.charged.get(resource, 0) * within
                booked += each.booked.get(resource, 0) * (within and within / (each.ended - each.began))
            hours[f"{resource}_hours_charged"] = hours_of(charged / unit)
            hours[f"{resource}_hours_booked"] = hours_of(booked / unit)
        accounts.append(PilotAccount(group=group, pilots=len(pilots), **hours))
    return accounts
