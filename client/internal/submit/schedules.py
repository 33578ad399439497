"""Jobs that run on a timetable, as Temporal Schedules."""

from datetime import timedelta

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleCalendarSpec,
    ScheduleIntervalSpec,
    ScheduleRange,
    ScheduleSpec,
    ScheduleState,
    ScheduleUpdate,
    ScheduleUpdateInput,
)
from temporalio.service import RPCError

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.search_attributes import memo_of
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.model import Model, Moment
from mulligan.engine.pages import job as job_page
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.cron import parse_schedule


class _ScheduleMemo(Model):
    """A schedule's memo, since Temporal gives back neither the expression nor, undecoded, the job."""

    name: str
    schedule: str
    queue: str
    job_set_id: str | None
    retry_policy: str | None
    submitted_by: str | None


class ScheduleListing(_ScheduleMemo):
    """A schedule as it is listed. This is JSON that users read."""

    paused: bool
    next_run_at: Moment | None
    last_job_id: str | None


def _spec(schedule: str) -> ScheduleSpec:
    def ranges(numbers: list[int]) -> list[ScheduleRange]:
        return list(map(ScheduleRange, numbers))

    zone, calendars, interval = parse_schedule(schedule)
    return ScheduleSpec(
        calendars=[
            ScheduleCalendarSpec(
                minute=ranges(each.minutes),
                hour=ranges(each.hours),
                day_of_month=ranges(each.days),
                month=ranges(each.months),
                day_of_week=ranges(each.weekdays),
            )
            for each in calendars
        ],
        intervals=[ScheduleIntervalSpec(timedelta(seconds=round(interval)))] if interval else [],
        time_zone_name=zone,
    )


async def put(client: Client, run_id: str, envelope: Envelope, expression: str) -> bool:
    """Store a schedule. Return False if it replaced one of that name, which stays paused if it was."""
    spec = envelope.spec
    stored = _ScheduleMemo(
        name=spec.name,
        schedule=expression,
        queue=spec.queue,
        job_set_id=spec.job_set_id,
        retry_policy=spec.retry_policy,
        submitted_by=envelope.submitted_by,
    )
    action = ScheduleActionStartWorkflow(
        envelope.workflow_type,
        envelope.as_input(),
        id=run_id,
        task_queue=names.job_task_queue(envelope.pool),
        memo={**memo_of(envelope), names.SCHEDULE_MEMO: stored},
        static_summary=job_page.summary(envelope),
    )

    def with_state(state: ScheduleState) -> Schedule:
        return Schedule(action=action, spec=_spec(expression), state=state)

    def replaced(old: ScheduleUpdateInput) -> ScheduleUpdate:
        return ScheduleUpdate(with_state(old.description.schedule.state))

    schedule_id = names.schedule_id(envelope.pool, spec.name)
    try:
        await client.create_schedule(schedule_id, with_state(ScheduleState()))
    except ScheduleAlreadyRunningError:
        await client.get_schedule_handle(schedule_id).update(replaced)
        return False
    return True


async def listings(client: Client, pool: str) -> list[ScheduleListing]:
    """List a pool's schedules. Temporal's index may lag a moment behind a new one."""
    prefix = names.schedule_id(pool, "")
    ids = sorted([each.id async for each in await client.list_schedules() if each.id.startswith(prefix)])
    return list(filter(None, await for_each(ids, lambda each: _listing(client, each))))


async def _listing(client: Client, schedule_id: str) -> ScheduleListing | None:
    try:
        found = await client.get_schedule_handle(schedule_id).describe()
    except RPCError as error:
        if rpc.is_gone(error):
            return None
        raise
    raw = found.raw_description
    if not (memo := raw.schedule.action.start_workflow.memo.fields.get(names.SCHEDULE_MEMO)):
        return None
    [stored] = await client.data_converter.decode([memo], [_ScheduleMemo])
    runs, paused = raw.info.recent_actions, found.schedule.state.paused
    return ScheduleListing(
        **dict(stored),
        paused=paused,
        next_run_at=None if paused else next(iter(found.info.next_action_times), None),
        last_job_id=runs[-1].start_workflow_result.workflow_id if runs else None,
    )


async def delete(client: Client, pool: str, name: str) -> None:
    """Delete a schedule, by its name or its id. Jobs that it has started go on."""
    name = name.removeprefix(names.schedule_id(pool, ""))
    if not await _listing(client, names.schedule_id(pool, name)):
        known = [each.name for each in await listings(client, pool)]
        raise InputError(f"there is no schedule {name!r}. {suggest(name, known, 'Nothing was deleted.')}")
    await client.get_schedule_handle(names.schedule_id(pool, name)).delete()
