"""What each release stored still opens whole."""

from pathlib import Path

import pytest

from mulligan.activities.node.kubernetes.pod_controller import PodState
from mulligan.engine.pool import snapshot
from mulligan.engine.scheduling.node_index import NodeIndex
from mulligan.engine.spec.job import JobSpec
from support.invariants import check_scheduler
from support.replay import histories_in, recomputed_answers, recorded_answers, replayer, start_of

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/pool.snapshot"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


async def test_every_kind_of_history_replays(release):
    kinds, replaying = set(), replayer()
    for history in histories_in(release):
        kinds.add(start_of(history).workflow_type.name)
        await replaying.replay_workflow(history)
    assert kinds >= {f"{kind}Workflow" for kind in ("Job", "Array", "Pool", "Round", "Node", "Config", "Log")}
    assert ("RollCallWorkflow" in kinds) == (release.name != "0.1.0")


async def differing_answers():
    pools = [
        each for each in histories_in(RELEASES[-1]) if start_of(each).workflow_type.name == "PoolWorkflow"
    ]
    pairs = [
        pair
        for each in pools
        for pair in zip(recorded_answers(each), await recomputed_answers(each), strict=False)
    ]
    assert sum(recorded.kind == "grant" for recorded, _ in pairs) > 20
    return [pair for pair in pairs if pair[0] != pair[1]]


async def test_a_pool_answers_in_a_replay_as_it_did_then():
    assert await differing_answers() == []


async def test_a_changed_placement_rule_is_noticed(monkeypatch):
    tightest_first = NodeIndex.with_room
    monkeypatch.setattr(NodeIndex, "with_room", lambda *arguments: reversed(list(tightest_first(*arguments))))
    assert await differing_answers()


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
