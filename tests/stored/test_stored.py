"""What each release stored still opens whole."""

import gzip
import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

from mulligan.activities.node.kubernetes.pod_controller import PodState
from mulligan.engine.pool import snapshot
from mulligan.engine.spec.job import JobSpec
from mulligan.worker.control_worker import JOB_WORKFLOWS, POOL_WORKFLOWS
from mulligan.worker.sandbox import sandbox
from support.invariants import check_scheduler

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pool.snapshot"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


async def test_every_kind_of_history_replays(release):
    replayer = Replayer(
        workflows=JOB_WORKFLOWS + POOL_WORKFLOWS,
        workflow_runner=sandbox(),
        data_converter=pydantic_data_converter,
    )
    kinds = set()
    for recorded in json.loads(gzip.decompress((release / "histories.json.gz").read_bytes())):
        history = WorkflowHistory.from_json(recorded["id"], recorded["history"])
        kinds.add(history.events[0].workflow_execution_started_event_attributes.workflow_type.name)
        await replayer.replay_workflow(history)
    assert kinds >= {f"{kind}Workflow" for kind in ("Job", "Array", "Pool", "Round", "Node", "Config", "Log")}
    assert ("RollCallWorkflow" in kinds) == (release.name != "0.1.0")


def test_the_pools_snapshot_opens_whole(release):
    *_, pool = snapshot.restore("p", (release / "pool.snapshot").read_bytes())
    scheduler = pool.scheduler
    check_scheduler(scheduler)
    assert (sorted(scheduler.backlog.waiters), scheduler.bookings["long"].seats) == (
        ["big", "passer", "wide0", "wide1"],
        (("a", (0,)),),
    )
    assert [case.job for case in pool.rounds.failures] == ["failing"]
    assert scheduler.reservations and scheduler.backlog.next_deadline
    assert pool.learned.template("default", "failing").cooldown.after_failures == 2


@pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name not in ("0.1.0", "0.2.0")], ids=lambda path: path.name
)
def test_a_cluster_agents_note_opens_whole(release):
    state = PodState.model_validate_json((release / "pod-note.json").read_bytes())
    assert (state.request.spec.image, state.may_exist, state.pod_outcome.ending) == ("any", True, "cancelled")
    assert state.pod["metadata"]["namespace"] == "mulligan-jobs"


def test_a_job_that_uses_nothing_new_is_stored_with_the_fields_of_the_first_release():
    assert set(JobSpec(command="x").model_dump()) == {
        "name", "queue", "jobSetId", "template", "command", "init", "startWindow", "resources", "priority", "timeLimit",
        "gracePeriod", "env", "workingDir", "nodeSelector", "tolerations", "image", "clientId", "failFast", "retryPolicy",
        "backoff", "replicas", "array", "maxParallel",
    }  # fmt: skip
