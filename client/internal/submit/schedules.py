"""Jobs that run on a timetable, as Temporal Schedules."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, timedelta

from temporalio.api.schedule.v1 import ScheduleActionResult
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
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.search_attributes import memo_of
from mulligan.activities.temporal.stored_config import read_config
from mulligan.client.internal.jobs.owners import this_person
from mulligan.client.internal.submit.submission import Submission
from mulligan.engine import names
from mulligan.engine.attempt.handover import marks_of_set
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.people import user_of
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment
from mulligan.engine.pages.summary import job_summary
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.cron import parse_schedule
from mulligan.engine.spec.queue import DEFAULT_QUEUE

_TRIGGER_SECONDS = 20.0


class _ScheduleMemo(Model):
    """A schedule's memo, since Temporal gives back neither the expression nor, undecoded, the job."""

    name: str
    schedule: str
    queue: str
    job_set_id: str | None
    retry_policy: str | None
    submitted_by: str | None
    # Of a whole set: how many jobs each run has, and all the policies that they name.
    jobs: int | None = None
    retry_policies: tuple[str, ...] = ()

    def belongs_to(self, person: str | None) -> bool:
        return not self.submitted_by or user_of(self.submitted_by) == user_of(person)

    def is_replaced_by(self, envelope: Envelope) -> bool:
        return self.queue == envelope.spec.queue and self.belongs_to(envelope.submitted_by)


class ScheduleRun(Model):
    """The id is that of a job, or of a set's run, which stands for its jobs."""

    id: str
    started_at: Moment
    # None once Temporal has forgotten it.
    state: State | None


class ScheduleListing(_ScheduleMemo):
    """A schedule as it is listed. This is JSON that users read."""

    id: str
    paused: bool
    next_run_at: Moment | None
    last_job_id: str | None
    # Up to ten, the latest last.
    last_runs: tuple[ScheduleRun, ...] = ()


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


def _later_id(pool: str, name: str, queue: str, person: str | None) -> str:
    """Return the id of a schedule whose name another queue or person had first."""
    digest = hashlib.sha256(f"{queue} {user_of(person)}".encode()).hexdigest()
    return f"{names.schedule_id(pool, name)}.{digest[:8]}"


class Places:
    """Finds the ids of one submission's schedules. A schedule is known by its name, queue and owner."""

    def __init__(self, client: Client, warn: Callable[[str], object]) -> None:
        self._client, self._warn = client, warn
        # The queue of each first id that this submission takes.
        self._taken: dict[str, str] = {}

    async def id_for(self, envelope: Envelope) -> str:
        pool, name, queue = envelope.pool, envelope.spec.name, envelope.spec.queue
        first_id, later_id = (
            names.schedule_id(pool, name),
            _later_id(pool, name, queue, envelope.submitted_by),
        )
        if await _listing(self._client, later_id):
            return later_id
        if (first := await _listing(self._client, first_id)) and not first.is_replaced_by(envelope):
            whose = "you" if first.belongs_to(envelope.submitted_by) else first.submitted_by
            self._warn(
                f"the schedule {name} that {whose} made in queue {first.queue} stays, beside this one."
            )
            return later_id
        return first_id if self._taken.setdefault(first_id, queue) == queue else later_id


async def put(client: Client, submission: Submission) -> bool:
    """Store a schedule. Return False if it replaced an earlier version, which stays paused if it was."""
    envelope, run = submission.envelope, submission.set_run
    spec, schedule_id, expression = envelope.spec, submission.public_id, str(submission.schedule)
    specs = [Envelope.model_validate(each.envelope).spec for each in run.scheduled] if run else []
    stored = _ScheduleMemo(
        name=spec.name,
        schedule=expression,
        queue=spec.queue,
        job_set_id=spec.job_set_id,
        retry_policy=spec.retry_policy,
        submitted_by=envelope.submitted_by,
        jobs=len(specs) or None,
        retry_policies=tuple({each.retry_policy for each in specs if each.retry_policy}),
    )
    memo = {names.NEEDED_MEMO: marks_of_set(specs)} if run else memo_of(envelope)
    action = ScheduleActionStartWorkflow(
        names.JOB_SET_WORKFLOW if run else envelope.workflow_type,
        run or envelope.as_input(),
        id=submission.id,
        task_queue=names.job_task_queue(envelope.pool),
        memo={**memo, names.SCHEDULE_MEMO: stored},
        static_summary=None if run else job_summary(envelope),
    )

    def with_state(state: ScheduleState) -> Schedule:
        return Schedule(action=action, spec=_spec(expression), state=state)

    def replaced(old: ScheduleUpdateInput) -> ScheduleUpdate:
        return ScheduleUpdate(with_state(old.description.schedule.state))

    try:
        await client.create_schedule(schedule_id, with_state(ScheduleState()))
    except ScheduleAlreadyRunningError:
        if (other := await _listing(client, schedule_id)) and not other.is_replaced_by(envelope):
            raise InputError(
                f"{other.submitted_by} has just made a schedule {spec.name} too. Submit yours again."
            ) from None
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

    async def outcome_of(action: ScheduleActionResult) -> ScheduleRun:
        run = await rpc.describe(client, job := action.start_workflow_result.workflow_id)
        began = action.actual_time.ToDatetime(UTC)
        return ScheduleRun(id=job, started_at=began, state=search_attributes.state_of(run) if run else None)

    return ScheduleListing(
        last_runs=tuple(await for_each(runs, outcome_of)),
        **dict(stored),
        id=schedule_id,
        paused=paused,
        next_run_at=None if paused else next(iter(found.info.next_action_times), None),
        last_job_id=runs[-1].start_workflow_result.workflow_id if runs else None,
    )


async def run_now(client: Client, schedule: ScheduleListing) -> str:
    """Start a run, even of a paused schedule, and return its id."""
    if (last := schedule.last_runs[-1:]) and last[0].state and not last[0].state.is_final:
        raise InputError(f"its run {last[0].id} has not ended. Wait for that, or cancel it.")
    # Runs are named by their second.
    if last and (wait := int(last[0].started_at.timestamp()) + 1 - time.time()) > 0:
        await asyncio.sleep(min(wait, 1))
    await client.get_schedule_handle(schedule.id).trigger()
    with suppress(TimeoutError):
        async with asyncio.timeout(_TRIGGER_SECONDS):
            while (now := await _listing(client, schedule.id)) and now.last_job_id == schedule.last_job_id:
                await asyncio.sleep(0.1)
            if now:
                return str(now.last_job_id)
    raise UnavailableError("Temporal took the request, and shows no new run. See `mulligan get schedules`.")


async def find(
    client: Client,
    pool: str,
    name: str,
    queue: str | None = None,
    *,
    force: bool,
    how_to_force: str = "--force",
) -> ScheduleListing:
    """Find a schedule that is to be changed, by its name or its id. One's own comes first."""
    me, is_id = this_person(), name.startswith(names.schedule_id(pool, ""))
    listed = await listings(client, pool)
    # The list may lack a new one.
    ids = (
        [name]
        if is_id
        else [names.schedule_id(pool, name), _later_id(pool, name, queue or DEFAULT_QUEUE, me)]
    )
    ids += [each.id for each in listed if each.name == name]
    found = filter(None, await for_each(dict.fromkeys(ids), lambda each: _listing(client, each)))
    if not (matching := [each for each in found if queue in (None, each.queue)]):
        where, known = (
            f" in queue {queue}" if queue else "",
            [each.name for each in listed if each.name != name],
        )
        name = name.removeprefix(names.schedule_id(pool, ""))
        raise InputError(
            f"there is no schedule {name!r}{where}. {suggest(name, known, 'Nothing was changed.')}"
        )
    chosen, *more = [each for each in matching if each.belongs_to(me)] or matching
    if more:
        choices = "; ".join(
            f"{each.id}, of {each.submitted_by} in queue {each.queue}" for each in (chosen, *more)
        )
        raise InputError(f"several schedules are named {name!r}: {choices}. Give the id of one, or --queue.")
    if (
        not (force or chosen.belongs_to(me))
        and (await read_config(client, pool)).settings.protect_others_jobs
    ):
        raise InputError(
            f"schedule {chosen.name} belongs to {chosen.submitted_by}. Nothing was changed. "
            f"To go ahead, add {how_to_force}."
        )
    return chosen
