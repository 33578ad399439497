"""Groups and pilots as users see them, and why a job waits for one. A field here is permanent."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from mulligan.engine.model import Model, Moment, Number, moment
from mulligan.engine.pilots.demand import Demand
from mulligan.engine.pilots.group import Group, Pilot
from mulligan.engine.pilots.messages import PilotRecord
from mulligan.engine.pilots.sizing import groups_for
from mulligan.engine.scheduling.backlog import ShapeGroup
from mulligan.engine.scheduling.fit import copies
from mulligan.engine.scheduling.reasons import AwaitsPilot, GroupClosed
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.resources import format_resources
from mulligan.engine.words import count

if TYPE_CHECKING:
    from mulligan.engine.pilots.roster import Roster
    from mulligan.engine.scheduling.scheduler import Scheduler


class PilotStatus(Model):
    name: str
    state: Literal["Queued", "Starting", "Running", "Leaving"]
    slurm_job_id: str | None
    host: str | None
    resources: dict[str, str]
    walltime_seconds: Number | None
    ordered_at: Moment
    started_at: Moment | None
    reason: str | None


class GroupStatus(Model):
    name: str
    state: Literal["Ready", "Paused", "Cordoned", "Away"]
    reason: str | None
    paused_until: Moment | None
    # The most that one pilot offers of each.
    resources: dict[str, str]
    walltime_seconds: Number | None
    max_pilots: int
    pilots: tuple[PilotStatus, ...]


class GroupView(Model):
    """All that clients read of a group."""

    status: GroupStatus
    spec: NodeSpec
    records: tuple[PilotRecord, ...]

    @property
    def name(self) -> str:
        return self.status.name


def group_views(roster: "Roster", scheduler: "Scheduler", now: float, after: str = "") -> Iterator[GroupView]:
    for name, node in sorted(scheduler.fleet.groups.items()):
        if name > after and node.spec:
            group = roster.groups.get(name) or Group(name)
            records = (roster.record_so_far(each, now) for each in group.pilots.values())
            yield GroupView(
                status=_group_status(group, scheduler, now),
                spec=node.spec,
                records=tuple(filter(None, records)),
            )


def _group_status(group: Group, scheduler: "Scheduler", now: float) -> GroupStatus:
    node = scheduler.fleet.groups[group.name]
    assert node.spec and node.spec.group
    is_paused = group.paused_until > now
    return GroupStatus(
        name=group.name,
        state="Away"
        if node.away_since is not None
        else "Cordoned"
        if node.cordoned
        else "Paused"
        if is_paused
        else "Ready",
        reason=group.last_failure or None,
        paused_until=moment(group.paused_until) if is_paused else None,
        resources=format_resources(node.spec.resources),
        walltime_seconds=node.spec.walltime,
        max_pilots=node.spec.group.most_pilots,
        pilots=tuple(map(_pilot_status, group.live)),
    )


def _pilot_status(pilot: Pilot) -> PilotStatus:
    seen = pilot.seen
    return PilotStatus(
        name=pilot.order.name,
        state="Leaving"
        if pilot.is_leaving
        else "Running"
        if pilot.joined_at
        else "Starting"
        if seen.started_at
        else "Queued",
        slurm_job_id=seen.id,
        host=seen.host,
        resources=format_resources(pilot.order.resources),
        walltime_seconds=pilot.order.walltime,
        ordered_at=moment(pilot.order.ordered_at),
        started_at=moment(seen.started_at) if seen.started_at else None,
        reason=seen.words or None,
    )


def pilot_reasons(
    waiting: ShapeGroup, roster: "Roster", scheduler: "Scheduler"
) -> Iterator[AwaitsPilot | GroupClosed]:
    """Say, for each group that could serve a waiting job, what it waits for there."""
    specs = (node.spec for node in scheduler.fleet.groups.values() if node.spec)
    for spec in groups_for(Demand(waiting.shape, 1), specs):
        group = roster.groups.get(spec.name) or Group(spec.name)
        status = _group_status(group, scheduler, roster.now)
        if status.state in ("Away", "Cordoned"):
            yield GroupClosed(
                group=group.name, cause=status.state.lower(), detail=f"is {status.state.lower()}."
            )
        elif status.reason:
            verb = "is paused" if status.paused_until else "is trying again"
            yield GroupClosed(
                group=group.name,
                cause="failed",
                until=status.paused_until,
                detail=f"{verb}, because {status.reason}",
            )
        coming = (
            shown
            for pilot, shown in zip(group.live, status.pilots, strict=True)
            if shown.state in ("Queued", "Starting")
            and copies(waiting.shape.resources, pilot.order.resources)
        )
        if first := next(coming, None):
            yield AwaitsPilot(
                group=group.name,
                pilot=first.name,
                slurm_job_id=first.slurm_job_id,
                has_started=first.state == "Starting",
                detail=first.reason,
            )
        elif len(group.live) >= status.max_pilots:
            yield GroupClosed(
                group=group.name,
                cause="full",
                detail=f"has its limit of {count(status.max_pilots, 'pilot')}.",
            )
