"""The commands that list, pause, resume and trigger schedules."""

from typing import Literal

from mulligan.cli.render.terminal import print_columns, print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.submit import schedules
from mulligan.engine.job.people import user_of
from mulligan.engine.model import timestamp

_RUNS_SHOWN = 5


async def get_schedules(name: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        found = [each for each in await schedules.listings(client.client, pool) if name in (None, each.name)]
    if as_json:
        print_json({"schedules": found})
        return
    print_columns(
        found,
        {
            "NAME": lambda each: each.name,
            "SCHEDULE": lambda each: each.schedule,
            "QUEUE": lambda each: each.queue,
            "SET": lambda each: each.job_set_id,
            "NEXT RUN": lambda each: (
                "paused" if each.paused else each.next_run_at and timestamp(each.next_run_at)
            ),
            "LAST JOB": lambda each: each.last_job_id,
            "LATEST OUTCOMES": lambda each: ", ".join(
                run.state or "expired" for run in each.last_runs[::-1][:_RUNS_SHOWN]
            ),
            "BY": lambda each: user_of(each.submitted_by),
        },
    )


async def change(
    verb: Literal["pause", "resume", "trigger"], name: str, queue: str | None, pool: str, *, force: bool
) -> None:
    async with pool_named(pool) as client:
        found = await schedules.find(client.client, pool, name, queue, force=force)
        handle = client.client.get_schedule_handle(found.id)
        if verb == "trigger":
            say(await schedules.run_now(client.client, found))
            tell(f"Started a run of schedule {found.name}.")
        else:
            await (handle.pause() if verb == "pause" else handle.unpause())
            say(f"schedule {found.name} {verb}d")
