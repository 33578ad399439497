"""A checkpoint's way between nodes, through a folder's store."""

import asyncio
import os
import random
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.process import checkpoints
from mulligan.activities.node.process.checkpoint_folder import BeingWrittenError
from mulligan.activities.node.process.checkpoints import AttemptCheckpoint
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.store.output_files import list_outputs
from mulligan.activities.store.store import KEPT, Store, StoreAwayError, attempt_key
from mulligan.activities.store.transfer import send
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.stored_files import Kept
from mulligan.engine.model import moment
from support.files import contents_of, make_files, times_of


class Job:
    def __init__(self, path, replicas, user=None):
        self.path, self.replicas, self.user = path, replicas, user
        (path / "store").mkdir()
        self.store = Store(str(path / "store"), "n", "p")

    def replica(self, node, number, rank=0):
        attempt = AttemptId(job="j", submitted_at=moment(0), number=number, rank=rank)
        setup = SimpleNamespace(
            dirs=NodeDirs(self.path / node), user=self.user, has_other_users=bool(self.user)
        )
        request = SimpleNamespace(id=attempt, spec=SimpleNamespace(replicas=self.replicas))
        replica = AttemptCheckpoint(setup, self.store, request)
        replica.id, replica.path = attempt, setup.dirs.checkpoint(attempt)
        replica.path.mkdir(parents=True, exist_ok=True)
        if self.user:
            self.user.give(replica.path)
        return replica

    async def start(self, node, number, rank=0):
        await (replica := self.replica(node, number, rank)).restore()
        return replica

    async def run(self, node, number, files, rank=0):
        make_files((replica := await self.start(node, number, rank)).path, files)
        await replica.store_at_end()
        return replica

    async def found_by(self, node, number):
        return texts_in((await self.start(node, number)).path)

    def stored_files(self):
        return {
            each.key: self.store.read_small(each.key)
            for each in self.store.listing("")
            if "/checkpoint/" in each.key
        }


def texts_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def no_wait_for_open_files(monkeypatch):
    monkeypatch.setattr(checkpoints, "_OPEN_SECONDS", 0)


@contextmanager
def held_open(path, mode, text):
    with path.open(mode) as stream:
        stream.write(text)
        stream.flush()
        holder = subprocess.Popen(["sleep", "600"], stdout=stream)
    try:
        yield
    finally:
        holder.kill()
        holder.wait()


@pytest.mark.parametrize("seed", range(12))
async def test_replicas_on_any_mix_of_nodes_find_what_one_shared_folder_would_hold(tmp_path, seed):
    chance, shared = random.Random(seed), {}
    job = Job(tmp_path, replicas=1 + seed % 3)
    for number in range(1, 8):
        replicas = [await job.start(chance.choice("abcd"), number, rank) for rank in range(job.replicas)]
        assert [texts_in(each.path) for each in replicas] == [shared] * job.replicas
        for turn in range(6):
            replica = chance.choice(replicas)
            name = f"{chance.choice(['', 'in/'])}{replica.id.rank}{chance.choice('xy')}"
            if name in shared and chance.random() < 0.5:
                (replica.path / name).unlink()
                del shared[name]
            else:
                make_files(replica.path, written := {name: f"{number}.{turn}"})
                shared |= written
            if chance.random() < 0.2:
                await replica._store_changes(is_running=True)
        for replica in chance.sample(replicas, len(replicas)):
            await replica.store_at_end()
        assert sorted(job.stored_files().values()) == sorted(text.encode() for text in shared.values())


async def test_modes_times_links_and_odd_names_follow_and_a_file_and_a_folder_may_swap(tmp_path):
    job = Job(tmp_path, 1)
    first = await job.run("a", 1, {"was-file": "1", "was-folder/x": "1"})
    second = await job.start("b", 2)
    (second.path / "was-file").unlink()
    shutil.rmtree(second.path / "was-folder")
    make_files(second.path, {"was-file/x": "2", "was-folder": "2", os.fsdecode(b"\xe9"): ""})
    (second.path / "was-folder").chmod(0o700)
    (second.path / "empty").mkdir(0o500)
    (second.path / "latest").symlink_to("was-file")
    await second.store_at_end()
    await job.start("a", 3)
    assert contents_of(first.path) == contents_of(second.path)
    assert times_of(first.path / "was-file") == times_of(second.path / "was-file")


async def test_a_link_by_full_path_leads_into_the_next_nodes_folder(tmp_path):
    job = Job(tmp_path, 1)
    first = await job.run("a", 1, {"step": "1"})
    (first.path / "latest").symlink_to(first.path / "step")
    await first.store_at_end()
    assert ((await job.start("b", 2)).path / "latest").readlink() == Path("step")


async def test_a_lost_ranks_files_are_as_last_stored_and_its_node_brings_later_ones_back(tmp_path):
    job = Job(tmp_path, 2)
    await job.run("a", 1, {"0": "1"})
    lost = await job.run("b", 1, {"1": "stored"}, rank=1)
    make_files(lost.path, {"1": "later"})
    assert texts_in((await job.run("a", 2, {"0": "2"})).path) == {"0": "2", "1": "stored"}
    await job.run("b", 3, {}, rank=1)
    assert await job.found_by("c", 4) == {"0": "2", "1": "later"}


@pytest.mark.parametrize("command", ["chmod 600 1", "touch 1"])
async def test_a_new_mode_or_time_on_another_ranks_file_does_not_bring_its_old_content_back(
    tmp_path, command
):
    job = Job(tmp_path, 2)
    await job.run("b", 1, {"1": "old"}, rank=1)
    first = await job.start("a", 2)
    await job.run("b", 2, {"1": "new"}, rank=1)
    subprocess.run(command, shell=True, cwd=first.path, check=True)
    await first.store_at_end()
    assert await job.found_by("a", 3) == await job.found_by("b", 3) == {"1": "new"}


async def test_a_node_that_stores_late_takes_nothing_from_the_next_attempt(tmp_path):
    job = Job(tmp_path, 1)
    late = await job.run("a", 1, {"model": "1", "settings": "1"})
    second = await job.start("b", 2)
    for text in ("late", "later"):
        make_files(late.path, {"settings": text})
        await late.store_at_end()
        make_files(second.path, {"model": "2"})
        await second.store_at_end()
    assert await job.found_by("a", 3) == await job.found_by("c", 3) == {"model": "2", "settings": "1"}


async def test_a_running_attempts_changes_are_stored_at_intervals_and_nothing_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_INTERVAL", 0.01)
    job = Job(tmp_path, 1)
    replica = await job.start("a", 1)
    make_files(replica._dirs.attempt(replica.id).path, {"started.json": ""})
    storing, keys = asyncio.create_task(replica.keep_storing()), set()
    make_files(replica.path, {"same": "same"})
    for step in "123":
        make_files(replica.path, {"model": step})
        while await replica.needs_storing():
            await asyncio.sleep(0.01)
        assert sorted(job.stored_files().values()) == [step.encode(), b"same"]
        keys |= job.stored_files().keys()
    storing.cancel()
    assert len(keys) == 4 and await job.found_by("b", 2) == {"model": "3", "same": "same"}


async def test_nothing_is_stored_while_a_file_is_being_saved(tmp_path):
    job = Job(tmp_path, 1)
    make_files((replica := await job.start("a", 1)).path, {"model": "1", "optimizer": "1"})
    await replica._store_between_writes()
    make_files(replica.path, {"model": "2"})
    for name, mode in (("new", "w+"), ("optimizer", "w")):
        with held_open(replica.path / name, mode, "half"), pytest.raises(BeingWrittenError, match=name):
            await replica._store_between_writes()
    assert await job.found_by("b", 2) == {"model": "1", "optimizer": "1"}


@pytest.mark.parametrize(("mode", "intervals_missed"), [("a", 0), ("w", 1), ("w+", 1)])
async def test_a_file_that_stays_open_is_stored_with_the_others_every_time(tmp_path, mode, intervals_missed):
    job = Job(tmp_path, 1)
    make_files((replica := await job.start("a", 1)).path, {"latest": "0"})
    await replica._store_between_writes()
    with held_open(replica.path / "rows", mode, "0"):
        for _ in range(intervals_missed):
            with pytest.raises(BeingWrittenError):
                await replica._store_between_writes()
        for step in "12":
            with (replica.path / "rows").open("a") as rows:
                rows.write(step)
            make_files(replica.path, {"latest": step})
            await replica._store_between_writes()
    assert await job.found_by("b", 2) == {"latest": "2", "rows": "012"}


async def test_a_job_may_rewrite_its_files_while_a_slow_store_takes_them(tmp_path, monkeypatch):
    job = Job(tmp_path, 1)
    make_files((replica := await job.start("a", 1)).path, {"a": "1", "b": "1", "c": "1"})
    write = job.store.write

    def slowly(key, content):
        make_files(replica.path, {"a": "2", "b": "2", "c": "2"})
        write(key, content)

    monkeypatch.setattr(job.store, "write", slowly)
    await replica._store_between_writes()
    assert await job.found_by("b", 2) == {"a": "1", "b": "1", "c": "1"}


async def test_a_restore_that_fails_leaves_the_folder_as_it_was_and_no_draft(tmp_path, monkeypatch):
    job = Job(tmp_path, 1)
    first = await job.run("a", 1, {"x": "1", "y": "1"})
    await job.run("b", 2, {"x": "2", "y": "2"})
    chunks, broken = job.store.chunks, min(job.stored_files())

    def breaking(key):
        if key == broken:
            raise StoreAwayError("away")
        return chunks(key)

    with monkeypatch.context() as patch, pytest.raises(StoreAwayError):
        patch.setattr(job.store, "chunks", breaking)
        await job.start("a", 3)
    assert {path.name for path in first.path.parent.iterdir()} == {"checkpoint", "checkpoint.json"}
    job.store.write(broken, b"?")
    assert await job.found_by("a", 4) == {"x": "1", "y": "1"}


@pytest.mark.parametrize("node", "abc")
async def test_a_gangs_checkpoint_from_an_earlier_release_gives_each_rank_its_latest(tmp_path, node):
    job = Job(tmp_path, 2)
    left = {
        (1, 0): {"0": "1", "gone": "1"},
        (1, 1): {"1": "1"},
        (2, 0): {"0": "2", "1": "1"},
        (2, 1): {"0": "1", "1": "2", "gone": "1"},
    }
    for (number, rank), files in left.items():
        shutil.rmtree((replica := job.replica("ab"[rank], number, rank)).path)
        listed = list_outputs(make_files(replica.path, files), ["."]).listed
        listed = listed.but(entries=tuple(each.but(modified_ns=None) for each in listed.entries))
        kept = Kept(attempt=number, rank=rank, checkpoint=await send(job.store, replica.path, listed))
        job.store.write(attempt_key(replica.id, KEPT), kept.model_dump_json().encode())
        replica.path.with_suffix(".json").write_text(str(number))
    assert texts_in((await job.run(node, 3, {"new": "3"})).path) == {"0": "2", "1": "2", "new": "3"}
    assert await job.found_by("d", 4) == {"0": "2", "1": "2", "new": "3"}


@pytest.fixture
def reachable_folder():
    """Pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.mark.skipif(bool(os.geteuid()), reason="It changes user.")
async def test_the_jobs_user_gets_the_files_and_only_what_it_can_read_is_stored(reachable_folder):
    job = Job(reachable_folder, 1, JobUser.named("nobody"))
    first = await job.run("a", 1, {"in/model": "1"})
    make_files(first.path, {"roots": "secret"}).joinpath("roots").chmod(0o600)
    with pytest.raises(PermissionError):
        await first.store_at_end()
    second = await job.start("b", 2)
    assert {path.name: path.owner() for path in second.path.rglob("*")} == {"in": "nobody", "model": "nobody"}
