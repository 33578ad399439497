"""Starts the jobs of one run of a scheduled set."""

from itertools import groupby

from temporalio import activity
from temporalio.client import Client

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.job.set_run import SetRun
from mulligan.engine.model import stored_moment


class SetActivities:
    def __init__(self, client: Client) -> None:
        self._client = client

    @activity.defn(name=names.START_SET_ACTIVITY)
    async def start_set(self, run: SetRun) -> None:
        run_id, now = (
            str(activity.info().workflow_id),
            stored_moment(activity.info().scheduled_time.timestamp()),
        )
        ids = run.ids_in(run_id)

        async def start(position: int) -> None:
            await rpc.start_job(
                self._client, ids[position], run.envelope_in(run_id, position).but(submitted_at=now)
            )

        def stage(position: int) -> int:
            return run.scheduled[position].stage

        for _, positions in groupby(sorted(range(len(ids)), key=stage), stage):
            await rpc.heartbeating(list(positions), start)
