"""A node on a real small disk: what it removes, what it never does, and whom it blames."""

import asyncio
import shutil
import subprocess
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from temporalio.service import RPCError, RPCStatusCode

from mulligan.activities.node import attempts, caching
from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.disk import DiskKeeper, measured_disk
from mulligan.activities.node.files.attempt_dir import AttemptDir
from mulligan.activities.node.files.container_files import ContainerDir
from mulligan.activities.node.leftovers import pinned
from mulligan.activities.node.process import runner
from mulligan.activities.node.trees import disk_of, has_changed_since
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import send
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.heartbeat import Beat
from mulligan.engine.attempt.messages import AttemptId, Pack
from mulligan.engine.job.state import State
from mulligan.engine.model import moment
from mulligan.worker.health import HealthMonitor
from mulligan.worker.supervisor import disk_watch
from mulligan.worker.supervisor.disk_watch import DiskWatch
from support.disks import mounted, small_disk, write
from support.node_rig import Node, request_for
from support.specs import MI, node
from support.waiting import until

FILL = "cat /dev/zero > big"
WAIT = "echo $$ > $OUT/pid; until [ -e $OUT/go ]; do sleep 0.02; done"


@pytest.fixture
async def here(tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "beat", AsyncMock(return_value=Beat.ACCEPTED))
    monkeypatch.setattr(AttemptActivities, "_check_on", AsyncMock())
    monkeypatch.setattr(runner, "Store", lambda location, *_: Store(location, "n", "p"))
    monkeypatch.setattr(rpc, "is_open", AsyncMock(side_effect=lambda _, job: job.startswith("open")))
    (tmp_path / "store").mkdir()
    with small_disk(tmp_path / "node"):
        await (started := Node(tmp_path)).restart(spec=node("n", disk="1Gi"))
        yield started
        (tmp_path / "go").touch()
        started.close()


def with_disk(request, mebibytes):
    return request.but(resources=request.resources | {"disk": mebibytes * MI})


def ended(dirs, job, mebibytes, at=0):
    folder = dirs.attempt(AttemptId(job=job, submitted_at=moment(0), number=1))
    write(folder.scratch / "file", mebibytes)
    write(folder.result, 0, at)
    return folder


def fill(folder):
    subprocess.run(FILL, shell=True, cwd=folder, stderr=subprocess.DEVNULL)


async def health_of(here):
    reports = [None]
    await HealthMonitor(here.setup, SimpleNamespace(report_health=reports.append), here.runner.disk).check()
    return reports[-1]


@pytest.mark.parametrize(
    ("command", "outputs", "stays"),
    [
        ("true", None, False),
        ("mkdir d; touch d/made", None, False),
        ("touch made; false", None, True),
        ("touch made; echo no json > $MULLIGAN_RESULT_FILE", None, True),
        ("touch made other", ["made"], False),
        ("touch made", ["misspelt"], True),
        ("touch made; mkfifo pipe", ["made", "pipe"], True),
    ],
)
async def test_scratch_goes_at_once_only_after_a_success_whose_outputs_are_all_kept(
    here, command, outputs, stays
):
    files = {"outputs": outputs, "store": str(here.path / "store")} if outputs else {}
    request = request_for(f"echo said; echo 7 > $MULLIGAN_RESULT_FILE; {command}", **files)
    outcome = await here.call(request)
    assert here.dirs.attempt(request.id).scratch.exists() == stays
    await here.restart()
    assert (await here.repeat(request)).model_dump_json() == outcome.model_dump_json()
    assert (here.dirs.log(request.id) / "log").read_text() == "said\n"


async def test_a_success_leaves_the_folder_in_which_it_ran_alone(here):
    precious = write(here.path / "own" / "precious", 1)
    assert (await here.call(request_for("touch made", working_dir=str(precious.parent)))).succeeded
    assert sorted(each.name for each in precious.parent.iterdir()) == ["made", "precious"]


async def test_each_index_of_a_pack_keeps_its_scratch_only_if_it_failed(here):
    request = request_for("touch made; [ $MULLIGAN_INDEX != 1 ]", "a.pack", Pack(first=0, count=3, room=MI))
    await here.call(request)
    assert [here.dirs.attempt(each.id).scratch.exists() for each in request.indices()] == [False, True, False]


async def test_a_replica_that_succeeded_keeps_its_scratch_unless_its_gang_does_too(here, monkeypatch):
    states = {"fails": State.RUNNING, "succeeds": State.RUNNING}
    monkeypatch.setattr(rpc, "describe", AsyncMock(side_effect=lambda _, job: states[job]))
    monkeypatch.setattr(rpc, "is_going", lambda state: not state.is_final)
    monkeypatch.setattr(search_attributes, "state_of", lambda state: state)
    requests = [request_for("touch made", job, replicas=2) for job in states]
    for request in requests:
        assert (await here.call(request)).succeeded
    folders = [here.dirs.attempt(each.id).scratch for each in requests]
    assert all(each.exists() for each in folders)
    states.update(fails=State.FAILED, succeeds=State.SUCCEEDED)
    await asyncio.gather(*here.runner.disk._tasks)
    assert [each.exists() for each in folders] == [True, False]


async def test_under_pressure_the_oldest_go_and_no_more_than_must(here):
    paths = [
        write(here.dirs.cache / "a1", 2, 1),
        ended(here.dirs, "z", 1, at=2).scratch,
        ended(here.dirs, "b", 8, at=3).scratch,
        write(here.dirs.cache / "a2", 2, 4),
        ended(here.dirs, "a", 8, at=5).scratch,
    ]
    assert await health_of(here) is None and all(each.exists() for each in paths)
    fill(here.dirs.root)
    assert await health_of(here) is None
    assert [each.exists() for each in paths] == [False, False, False, True, True]


@pytest.mark.parametrize("is_temporal_away", [False, True])
async def test_a_node_is_unhealthy_rather_than_remove_what_is_still_wanted(here, is_temporal_away):
    await here.leave_running(running := request_for(f"touch made; {WAIT}", "running"))
    unsent, unreported, given_up = (ended(here.dirs, job, 1) for job in ("open", "unreported", "closed"))
    for folder in (unsent, given_up):
        folder.unsent.touch()
    here.dirs.live_entry(running.id.but(job="unreported")).touch()
    cached = [write(here.dirs.cache / name, 1, 0) for name in ("a1", "a1.1000", ".mulligan-1.part")]
    if is_temporal_away:
        rpc.is_open.side_effect = RPCError("away", RPCStatusCode.UNAVAILABLE, b"")
    fill(here.dirs.root)
    with pinned(["a1"]):
        assert "has under" in await health_of(here)
    kept = here.dirs.attempt(running.id).scratch / "made", unsent.scratch, unreported.scratch, *cached
    assert all(each.exists() for each in kept) and given_up.scratch.exists() == is_temporal_away


async def test_a_folder_that_cannot_go_stops_no_other(here):
    stuck, other = ended(here.dirs, "stuck", 1, at=1), ended(here.dirs, "other", 10, at=2)
    with mounted(stuck.scratch / "data", "--bind", (precious := write(here.path / "own/file", 1)).parent):
        fill(here.dirs.root)
        assert await health_of(here) is None
    assert precious.exists() and not other.scratch.exists()


async def test_a_pilot_frees_its_shared_disk_of_its_own_ended_attempts_and_of_ended_jobs(here):
    dirs, earlier = (NodeDirs(here.path / name, here.dirs.root, True) for name in ("pilot", "earlier"))
    folders = [ended(dirs, "open-own", 1), ended(earlier, "closed", 1), ended(earlier, "open-elsewhere", 1)]
    fill(here.dirs.root)
    await DiskKeeper(None, dirs).relieve(60, is_urgent=True)
    assert [each.scratch.exists() for each in folders] == [False, False, True]


async def test_room_is_made_for_what_a_job_has_booked(here):
    old = ended(here.dirs, "old", 40)
    assert (await here.call(with_disk(request_for("head -c 25M /dev/zero > big"), 30))).succeeded
    assert not old.scratch.exists()


async def test_a_node_offers_its_free_space_with_what_it_could_free(here):
    empty = measured_disk(here.dirs)
    fill(ended(here.dirs, "hog", 1).scratch)
    assert 45 * MI < empty < 64 * MI and abs(measured_disk(here.dirs) - empty) <= MI
    await health_of(here)
    write(here.dirs.root / "foreign", 20)
    assert abs(measured_disk(here.dirs) - (empty - 20 * MI)) <= MI


@pytest.mark.parametrize("place", ["big", "$MULLIGAN_CHECKPOINT_DIR/big"])
async def test_an_attempt_that_outgrows_its_disk_is_killed(here, place):
    outcome = await here.call(with_disk(request_for(f"head -c 9M /dev/zero > {place}; sleep 600"), 4))
    assert (outcome.failure.category, outcome.failure.condition) == ("disk", "OutOfDisk")
    assert outcome.message.endswith("and its `disk` is 4Mi.")


async def test_a_disk_that_is_a_count_is_not_watched(here):
    request = request_for("head -c 1M /dev/zero > big; sleep 0.4")
    assert (await here.call(request.but(resources=request.resources | {"disk": 1}))).succeeded


@pytest.mark.parametrize(
    ("command", "disk", "category", "said"),
    [
        (FILL, 0, "uncategorized", "was full, and it had itself taken 5"),
        (FILL, 500, "uncategorized", "was full, and it had itself taken 5"),
        (FILL, 10, "disk", "its `disk` is 10Mi"),
        ("cat /dev/zero > $OUT/node/elsewhere", 0, "uncategorized", "had itself taken 5"),
        (f"{FILL}; sleep 0.5; rm big; false", 0, "uncategorized", "had itself taken 5"),
        ("seq 3000 | xargs touch", 0, "uncategorized", "had run out of inodes, and it had itself taken"),
    ],
)
async def test_the_job_that_fills_the_disk_fails_as_its_own_fault(here, command, disk, category, said):
    request = request_for(command)
    outcome = await here.call(with_disk(request, disk) if disk else request)
    assert outcome.failure.category == category and said in outcome.message
    if "elsewhere" not in command:
        assert await health_of(here) is None


@pytest.mark.parametrize(
    ("hog", "victim"),
    [
        (FILL, "head -c 1M /dev/zero > small"),
        (FILL, "head -c 1M /dev/zero > small 2>/dev/null"),
        (FILL, "head -c 1M /dev/zero > small; true"),
        (FILL, "head -c 1M /dev/zero > small 2>/dev/null; true"),
        (FILL, "head -c 1M /dev/zero > small 2>/dev/null; rm small"),
        ("seq 3000 | xargs touch", "seq 100 | xargs touch 2>/dev/null; true"),
        ("seq 3000 | xargs touch", "seq 100 | xargs touch"),
    ],
)
async def test_a_job_that_fails_on_a_disk_that_another_filled_is_not_to_blame(here, hog, victim):
    await here.leave_running(request := request_for(f"{WAIT}; {victim}", "victim"))
    await here.call(request_for(hog, "hog"))
    (here.path / "go").touch()
    outcome = await here.repeat(request)
    assert (outcome.failure.category, outcome.failure.subcategory) == ("internal", "disk-full")


@pytest.mark.parametrize(("held", "disk"), [(45, 0), (20, 45)])
async def test_a_job_that_takes_the_little_that_is_left_or_only_what_it_booked_is_not_to_blame(
    here, held, disk
):
    await here.leave_running(request_for(f"head -c {held}M /dev/zero > big; {WAIT}", "hog"))
    outcome = await here.call(with_disk(request_for(FILL), disk) if disk else request_for(FILL))
    assert (outcome.ending, outcome.exit_code) == ("disk-full", 1)


async def test_words_alone_do_not_make_a_full_disk(here):
    outcome = await here.call(request_for("head -c 1 /dev/zero > /dev/full"))
    assert (outcome.ending, outcome.message) == ("exited", None) and "No space left" in outcome.error


async def test_outputs_are_stored_from_a_full_disk_and_only_then_is_their_scratch_removed(here):
    (store := here.path / "store").rmdir()
    command = f"echo made > model; echo $$ > $OUT/pid; {FILL}; false"
    await here.leave_running(request := request_for(command, "open", outputs=["model"], store=str(store)))
    await asyncio.to_thread(until, (folder := here.dirs.attempt(request.id)).result.exists)
    await here.restart()
    assert "has under" in await health_of(here)
    store.mkdir()
    assert (await here.repeat(request)).outputs.files == 1
    assert await health_of(here) is None and not folder.scratch.exists()


async def test_old_scratch_makes_way_for_inputs_and_their_cached_copy_outlasts_any_pressure(
    here, monkeypatch
):
    store, project = Store(str(here.path / "store"), "n", "p"), write(here.path / "project/data", 15).parent
    monkeypatch.chdir(project)
    digest = await send(store, project, list_inputs(project, ["data"]).listed)
    old, loop, copy = ended(here.dirs, "old", 35), asyncio.get_running_loop(), shutil.copyfile

    def copy_under_pressure(source, target):
        asyncio.run_coroutine_threadsafe(here.runner.disk.make_room(1 << 40, 60), loop).result()
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", copy_under_pressure)
    request = request_for("wc -c < data > $MULLIGAN_RESULT_FILE", inputs=["data"], store=store.location)
    outcome = await here.call(request.but(spec=request.spec.but(inputs_digest=digest)))
    assert outcome.result == 15 * MI and not old.scratch.exists()


async def test_inputs_that_fit_only_once_arrive_without_a_cached_copy(here):
    store, project = Store(str(here.path / "store"), "n", "p"), write(here.path / "project/data", 35).parent
    digest = await send(store, project, list_inputs(project, ["data"]).listed)
    request = request_for("wc -c < data > $MULLIGAN_RESULT_FILE", inputs=["data"], store=store.location)
    assert (await here.call(request.but(spec=request.spec.but(inputs_digest=digest)))).result == 35 * MI


async def test_under_pressure_a_checkpoint_goes_unless_a_retry_would_have_no_other(here, monkeypatch):
    states = {
        "succeeded": State.SUCCEEDED,
        "stored": State.FAILED,
        "only-here": State.FAILED,
        "open": State.QUEUED,
    }
    monkeypatch.setattr(rpc, "describe", AsyncMock(side_effect=lambda _, job: states[job]))
    monkeypatch.setattr(search_attributes, "state_of", lambda state: state)
    store, save = {"store": str(here.path / "store")}, "echo step > $MULLIGAN_CHECKPOINT_DIR/state"
    requests = [
        request_for(save, "succeeded"),
        request_for(f"cp $MULLIGAN_CHECKPOINT_DIR/state $OUT/resumed; {save}; false", "stored", **store),
        request_for(f"{save}; false", "only-here"),
        request_for(f"{save}; false", "open", **store),
    ]
    for request in requests:
        await here.call(request)
    await here.runner.disk.make_room(1 << 40, 60)
    assert [here.dirs.checkpoint(each.id).exists() for each in requests] == [False, False, True, True]
    await here.call(requests[1].but(id=requests[1].id.but(number=2)))
    assert (here.path / "resumed").read_text() == "step\n"


@pytest.mark.parametrize("disk", ["ext4", "tmpfs"])
def test_a_write_that_fails_leaves_its_stamp(tmp_path, disk):
    folder = tmp_path / "disk"
    with small_disk(folder) if disk == "ext4" else mounted(folder, "-t", "tmpfs", "-o", "size=4M", "none"):
        table = write(folder / "job" / "table", 0)
        fill(folder)
        with pytest.raises(OSError, match="No space"):
            write(folder / "last-blocks", 1)
        since = until(time.time, lambda now: now > table.stat().st_ctime + 0.1) - 0.05
        assert not has_changed_since([table.parent], since)
        with pytest.raises(OSError, match="No space"), table.open("ab", buffering=0) as stream:
            stream.write(bytes(MI))
        assert has_changed_since([table.parent], since)


async def test_a_result_that_came_out_empty_on_a_full_disk_is_no_success_even_in_the_users_folder(here):
    # A few bytes may yet find a block, so this leaves what a write that failed would.
    command = f"{WAIT}; : > $MULLIGAN_RESULT_FILE"
    await here.leave_running(request := request_for(command, "victim", working_dir=str(here.path)))
    await here.call(request_for(FILL, "hog"))
    (here.path / "go").touch()
    assert (await here.repeat(request)).ending == "disk-full"


@pytest.mark.parametrize("witness", ["log", "stderr"])
def test_a_full_disk_between_two_looks_is_known_by_the_log_or_the_commands_words(
    tmp_path, monkeypatch, witness
):
    monkeypatch.setattr(disk_watch, "_FIRST_TICK", 600)
    monkeypatch.setattr(disk_watch, "_SLOWEST_TICK", 600)
    monkeypatch.setattr(disk_watch, "_MOST_BYTES_A_SECOND", 1)
    looks, log = [], SimpleNamespace(refused_bytes=0)
    monkeypatch.setattr(disk_watch, "disk_of", lambda path: looks.append(disk := disk_of(path)) or disk)
    with small_disk(tmp_path / "disk") as root:
        (folder := AttemptDir(root / "jobs/job/1")).scratch.mkdir(parents=True)
        watch = DiskWatch(folder, {"cwd": str(folder.scratch), "log_dir": str(folder.path)}, log)
        until(lambda: looks)
        fill(root)
        write(folder.scratch / "table", 0)
        if witness == "log":
            log.refused_bytes = 1
        else:
            watch.hear(b"echo: write error: No space left on device")
            until(lambda: len(looks) > 1)
        (root / "big").unlink()
        assert watch.explain_exit(0, "", 0)["cause"] == "suffered"


@pytest.mark.parametrize("gives", [{"outputs": ["out"]}, {"keeps_stdout": True}])
async def test_a_job_with_output_runs_again_though_the_write_that_failed_left_no_trace(here, gives):
    command = f"exec 3> nameless; rm nameless; {WAIT}; head -c 1M /dev/zero >&3 2>/dev/null; true"
    await here.leave_running(request := request_for(command, store=str(here.path / "store"), **gives))
    await here.call(request_for(FILL, "hog"))
    (here.path / "go").touch()
    assert (await here.repeat(request)).ending == "disk-full"


async def test_a_job_with_outputs_that_reports_a_full_disk_which_nobody_saw_runs_once_more(here):
    command = "head -c 1 /dev/zero > /dev/full; touch out"
    first = request_for(command, outputs=["out"], store=str(here.path / "store"))
    endings = [(await here.call(first.but(id=first.id.but(number=each)))).ending for each in (1, 2)]
    assert endings == ["disk-full", "exited"]


async def test_a_job_that_wrote_nothing_while_the_disk_was_full_succeeds_with_a_doubt(here):
    await here.leave_running(request := request_for(f"echo whole > early; {WAIT}; cat early", "bystander"))
    wrote_at = (here.path / "pid").stat().st_ctime
    await asyncio.to_thread(until, time.time, lambda now: now > wrote_at + 2)
    await here.call(request_for(FILL, "hog"))
    (here.path / "go").touch()
    outcome = await here.repeat(request)
    assert outcome.succeeded and outcome.message.startswith("A disk was full while it ran")


@pytest.mark.parametrize(
    ("command", "runs"), [("head -c 1 /dev/zero > /dev/full", 2), ("echo handles ENOSPC >&2", 1)]
)
async def test_a_success_that_reports_a_full_disk_is_not_cached(here, monkeypatch, command, runs):
    monkeypatch.setattr(caching, "Store", lambda location, *_: Store(location, "n", "p"))
    for job in ("first", "second"):
        request = request_for(f"echo >> $OUT/runs; {command}; true", job, store=str(here.path / "store"))
        assert (await here.call(request.but(spec=request.spec.but(fingerprint="0" * 64)))).succeeded
    assert len((here.path / "runs").read_text()) == runs


@pytest.mark.parametrize(
    ("then", "outputs", "category"),
    [("true", ["big"], "disk"), ("echo 1 > $MULLIGAN_RESULT_FILE; true", [], "disk"), ("true", [], None)],
)
async def test_what_a_job_made_as_it_filled_the_disk_itself_is_no_success(here, then, outputs, category):
    command = f"exec 2>/dev/null; {FILL}; {then}"
    outcome = await here.call(request_for(command, outputs=outputs, store=str(here.path / "store")))
    assert (outcome.exit_code, outcome.failure and outcome.failure.category) == (0, category)
    assert "had itself taken" in outcome.message


async def test_under_pressure_a_cached_image_goes_unless_a_container_runs(here):
    image = write(here.dirs.cache / "image-abc.sif", 1)
    await here.leave_running(request := request_for(WAIT))
    ContainerDir(here.dirs.attempt(request.id).path).path.mkdir()
    await here.runner.disk.make_room(1 << 40, 60)
    assert image.exists()
    (here.path / "go").touch()
    await here.repeat(request)
    await here.runner.disk.make_room(1 << 40, 60)
    assert not image.exists()
