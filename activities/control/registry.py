"""All the activities that a control worker registers."""

from collections.abc import Callable
from typing import Any

from temporalio.client import Client

from mulligan.activities.control.array import ArrayActivities
from mulligan.activities.control.job import JobActivities
from mulligan.activities.control.job_set import SetActivities
from mulligan.activities.control.pool import PoolActivities
from mulligan.activities.control.resync import ResyncActivities
from mulligan.activities.control.snapshots import SnapshotActivities


def control_activities(client: Client, pool: PoolActivities | None = None) -> list[Callable[..., Any]]:
    pool = pool or PoolActivities(client)
    job, array, resync = JobActivities(client), ArrayActivities(client), ResyncActivities(client)
    snapshots = SnapshotActivities(client)
    return [
        *(snapshots.recover_pool, snapshots.write_part, snapshots.read_part),
        *(pool.post, pool.release, pool.end_handover, pool.deliver),
        *(pool.find_gone, pool.request_resends, pool.refuse_nodes),
        *(pool.probe, pool.probe_unplaced, pool.end_node_sessions),
        *(job.validate_input, job.report, job.find_ended, job.tell_followers),
        *(array.start_indices, array.start_unpacked, array.estimate_packs),
        *(
            array.cancel_jobs,
            array.cancel_in_pack,
            array.reprioritize_jobs,
            array.set_time_limits,
            array.retry_jobs,
        ),
        *(array.give_inputs, array.hold_jobs, SetActivities(client).start_set),
        *(resync.recall_fleet, resync.recall_jobs),
    ]
