"""What each release stored still opens whole."""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.converter import PayloadConverter

from mulligan.activities.control.pool_history import pool_history_of
from mulligan.activities.node.kubernetes.pod_controller import PodState
from mulligan.engine import names
from mulligan.engine.job.envelope import Envelope, open_input
from mulligan.engine.pool import snapshot
from mulligan.engine.pool.recovery import Recovery
from mulligan.engine.pool.revision import REVISION
from mulligan.engine.scheduling.node_set import NodeIndex
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from support.invariants import check_scheduler
from support.replay import histories_in, recomputed_answers, recorded_answers, replayer, start_of

RELEASES = sorted(
    (path.parent for path in Path(__file__).parent.glob("*/pool.snapshot")),
    key=lambda folder: tuple(map(int, folder.name.split("."))),
)
PATCHES = sorted(value for name, value in vars(names).items() if name.endswith("_PATCH"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def pools_in(release):
    pools = [each for each in histories_in(release) if start_of(each).workflow_type.name == "PoolWorkflow"]
    return sorted(pools, key=lambda each: each.events[0].event_time.ToNanoseconds())


def revision_of(history):
    return names.revision_of(start_of(history).task_queue.name)


async def test_every_history_that_this_release_could_be_given_replays(release):
    """A pool and its resync are served only by their own revision."""
    kinds, replaying = set(), replayer()
    for history in histories_in(release):
        kinds.add(kind := start_of(history).workflow_type.name)
        if kind not in ("PoolWorkflow", "RollCallWorkflow") or revision_of(history) == REVISION:
            await replaying.replay_workflow(history)
    assert kinds >= {f"{kind}Workflow" for kind in ("Job", "Array", "Pool", "Round", "Node", "Config", "Log")}


async def replays(history):
    return not (await replayer().replay_workflow(history, raise_on_replay_failure=False)).replay_failure


async def test_for_each_patch_one_history_needs_its_old_side_and_another_its_new(monkeypatch):
    """So deleting a guard, or either of its branches, fails a replay."""
    patched, reached, flipped = workflow.patched, defaultdict(list), None

    def noting(patch_id):
        patch, answer = re.sub(r"-\d+$", "", patch_id), patched(patch_id)
        if patch == flipped:
            return not answer
        if not flipped and history not in reached[patch, answer]:
            reached[patch, answer].append(history)
        return answer

    monkeypatch.setattr(workflow, "patched", noting)
    replaying = replayer()
    for history in (each for release in RELEASES for each in histories_in(release)):
        if start_of(history).workflow_type.name in ("JobWorkflow", "ArrayWorkflow", "ConfigWorkflow"):
            await replaying.replay_workflow(history)
    unguarded = []
    for flipped, answer in product(PATCHES, (False, True)):
        if all([await replays(each) for each in reached[flipped, answer][:3]]):
            unguarded.append((flipped, "new" if answer else "old"))
    assert unguarded == [], "Extend tests/stored/record_patches.py, and record the releases on both sides."


async def test_a_new_job_that_an_older_worker_ended_during_an_upgrade_replays():
    older = histories_in(Path(__file__).with_name("0.12.0"))
    jobs = [each for each in older if names.KEEPS_USAGE_PATCH in str(each.events)]
    assert jobs
    replaying, flag = replayer(), PayloadConverter.default.to_payload(True)
    for history in jobs:
        start_of(history).memo.fields[names.KEEPS_USAGE_MEMO].CopyFrom(flag)
        await replaying.replay_workflow(history)


async def differing_answers():
    pools = [each for each in pools_in(RELEASES[-1]) if revision_of(each) == REVISION]
    assert pools, f"Nothing is stored of revision {REVISION}. Run tests/stored/record.py."
    pairs = [
        pair
        for each in pools
        for pair in zip(recorded_answers(each), await recomputed_answers(each), strict=False)
    ]
    assert sum(recorded.kind == "grant" for recorded, _ in pairs) > 20
    return [pair for pair in pairs if pair[0] != pair[1]]


async def test_a_pool_of_this_revision_answers_in_a_replay_as_it_did_then():
    assert await differing_answers() == [], "The pool decides differently now. Raise its REVISION."


async def test_a_changed_placement_rule_is_noticed(monkeypatch):
    tightest_first = NodeIndex.with_room
    monkeypatch.setattr(NodeIndex, "with_room", lambda *arguments: reversed(list(tightest_first(*arguments))))
    assert await differing_answers()


def test_what_a_pool_had_learned_is_recovered_from_its_history(release):
    recovery = Recovery("p", Config())
    for history in pools_in(release):
        recovery.add_facts(pool_history_of(history.events).facts)
    templates = recovery.finish(0).learned.templates
    hungry, gang = templates["default hungry"], templates["default gang"]
    assert (hungry.successes, len(hungry.samples), hungry.outgrown, recovery.errors) == (3, 3, 16 << 20, [])
    assert (gang.successes, gang.failures) == (1, 1)


def test_what_a_pool_had_learned_is_recovered_from_its_snapshot(release):
    recovery, saved = Recovery("p", Config()), (release / "pool.snapshot").read_bytes()
    if revision_of(pools_in(release)[0]) == 1:
        recovery.add_snapshot_of_format_1(saved)
    else:
        recovery.add_snapshot([saved], 0, is_of_this_revision=False)
    learned = recovery.finish(0).learned
    failing, quick = learned.template("default", "failing"), learned.template("default", "quick")
    assert (failing.cooldown.after_failures, failing.failures, quick.successes, quick.mean_seconds) == (
        2,
        2,
        1,
        4,
    )


def test_a_snapshot_of_this_revision_opens_whole():
    loader = snapshot.SnapshotLoader("p")
    loader.add((RELEASES[-1] / "pool.snapshot").read_bytes())
    pool, scheduler = loader.pool, loader.pool.scheduler
    check_scheduler(scheduler)
    assert (sorted(scheduler.backlog.waiters), scheduler.bookings["long"].placements) == (
        ["big", "passer", "wide0", "wide1"],
        (("a", (0,)),),
    )
    assert [failed.job for failed in pool.rounds.failures] == ["failing"]
    assert scheduler.reservations and scheduler.backlog.next_deadline


@pytest.mark.parametrize(
    "release", [each for each in RELEASES if each.name not in ("0.1.0", "0.2.0")], ids=lambda path: path.name
)
def test_a_cluster_agents_state_of_a_pod_opens_whole(release):
    state = PodState.model_validate_json((release / "pod-note.json").read_bytes())
    assert (state.request.spec.image, state.may_exist, state.pod_outcome.ending) == ("any", True, "cancelled")
    assert state.pod["metadata"]["namespace"] == "mulligan-jobs"


def test_the_defaults_that_a_stored_job_leaves_out_never_change():
    stored = Envelope(spec=JobSpec(command="x", name="job")).as_input()
    assert stored == {"format": 1, "spec": {"name": "job", "command": "x"}}
    opened = open_input([stored], "JobWorkflow").model_dump(mode="json")
    assert (opened["pool"], {name: value for name, value in opened["spec"].items() if value}) == ("default", {
        "name": "job", "command": "x", "queue": "default", "replicas": 1, "gracePeriod": "10s",
        "statesMemory": True, "statesName": True,
        "resources": {"cpu": "1", "memory": "512Mi"}, "startWindow": {"initial": "5m", "growth": "exponential", "max": None, "limit": 5},
    })  # fmt: skip
