"""What counts as an attempt's memory, what it leaves in /dev/shm, and whose limit killed it."""

import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from mulligan.worker.host import cgroup_parent
from mulligan.worker.supervisor import shm_files, watchdog
from mulligan.worker.supervisor.cgroups import Cgroup
from support.program import hog
from support.specs import MI
from support.supervised import Attempt
from support.waiting import until

PRELUDE = """
import mmap, os, sys, time
def read(pages): return sum(pages[at] for at in range(0, len(pages), 4096))
def fill(pages):
    for at in range(0, len(pages), 4096): pages[at] = 1
    return pages
def mapped(name): return mmap.mmap(os.open(name, os.O_RDONLY), 0, prot=mmap.PROT_READ)
def made(name, size):
    os.ftruncate(file := os.open(name, os.O_RDWR | os.O_CREAT), size << 20)
    return mmap.mmap(file, 0)
def supervisors_waits():
    return int(open(f"/proc/{os.getppid()}/status").read().split("\\nvoluntary_ctxt_switches:")[1].split()[0])
def be_seen():
    enough = supervisors_waits() + 10
    while supervisors_waits() < enough: time.sleep(0.02)
"""
HOLD = "time.sleep(0.6)"


def python(*lines):
    return [sys.executable, "-S", "-c", "\n".join((PRELUDE, *lines))]


@pytest.fixture
def on_disk():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder, "data")


@pytest.fixture
def in_shm():
    yield (file := Path(f"/dev/shm/test-{os.urandom(8).hex()}"))
    file.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("then", "least", "most"),
    [("be_seen()", 0, 20), ("os._exit(0)", 0, 30), ("be_seen(); b'x' * (40 << 20)", 38, 60)],
    ids=["held", "briefly", "beside a spike"],
)
@pytest.mark.parametrize("is_own", [False, True], ids=["cached before", "written by the job"])
def test_a_mapped_file_is_no_part_of_the_peak(attempt, on_disk, is_own, then, least, most):
    write = [f"dd if=/dev/zero of={on_disk} bs=1M count=100"] if is_own else []
    on_disk.write_bytes(bytes(0 if is_own else 100 * MI))
    job = python(f"read(pages := mapped('{on_disk}'))", then)
    assert least * MI < attempt.start(*write, job, memory=256 * MI).result()["peak_memory"] < most * MI


@pytest.mark.parametrize("pages", ["mmap.mmap(-1, 40 << 20)", "bytearray(40 << 20)", "made('{}', 40)"])
def test_memory_that_processes_share_counts_once(attempt, in_shm, pages):
    job = python(
        f"pages = fill({pages.format(in_shm)})",
        "children = os.fork(), os.fork()",
        f"read(pages); {HOLD}",
        "while children[1]:",
        "    try: os.wait()",
        "    except ChildProcessError: break",
    )
    result = attempt.start(job, memory=90 * MI).result()
    assert (result["ending"], 40 * MI < result["peak_memory"] < 65 * MI) == ("exited", True)


@pytest.mark.parametrize(
    "grow",
    [
        "pages = fill(mmap.mmap(-1, 100 << 20))",
        "pages = fill(made('{}', 100))",
        "file = open('{}', 'wb'); [file.write(bytes(1 << 20)) for _ in range(100)]",
    ],
    ids=["anonymous", "mapped", "written"],
)
def test_too_much_shared_memory_is_an_oom_that_leaves_nothing(attempt, in_shm, grow):
    assert attempt.start(python(grow.format(in_shm), "time.sleep(600)"), time_limit=60).ending()[0] == "oom"
    assert not in_shm.exists()


def test_shared_memory_that_was_there_before_is_neither_counted_nor_removed(attempt, in_shm):
    in_shm.write_bytes(bytes(80 * MI))
    result = attempt.start(python(f"fill(pages := made('{in_shm}', 80)); {HOLD}")).result()
    assert (result["ending"], result["peak_memory"] < 30 * MI, in_shm.exists()) == ("exited", True, True)


def test_a_file_that_a_stranger_makes_meanwhile_stays_though_the_job_reads_it(attempt, in_shm):
    attempt.start(f"touch began; until [ -s {in_shm} ]; do :; done; sleep 0.3 < {in_shm}")
    until((attempt.path / "began").exists)
    in_shm.write_text("mine")
    assert (attempt.ending(), in_shm.read_text()) == (("exited", 0), "mine")


@pytest.mark.parametrize(
    ("content", "opening_seconds", "stays"),
    [("", 600, False), ("", 0, True), ("a stranger's", 600, True)],
    ids=["being opened", "empty for long", "already written"],
)
def test_a_file_that_is_seen_before_the_job_holds_it_is_the_jobs_only_if_new_and_empty(
    monkeypatch, in_shm, content, opening_seconds, stays
):
    monkeypatch.setattr(shm_files, "_OPENING_SECONDS", opening_seconds)
    with closing(shm_files.ShmFiles()) as files:
        files.begin("/")
        in_shm.write_text(content)
        files.judge_new(list, None)
        with in_shm.open("a") as file:
            print("the job's", file=file, flush=True)
            files.judge_new(list, None)
        files.end()
    assert in_shm.exists() == stays


def test_a_file_that_a_stranger_has_taken_up_stays(attempt, in_shm):
    attempt.start(f"exec > {in_shm}; sleep 0.3; touch made; until [ -e taken ]; do sleep 0.01; done")
    until((attempt.path / "made").exists)
    with in_shm.open():
        (attempt.path / "taken").touch()
        assert (attempt.ending(), in_shm.exists()) == (("exited", 0), True)


@pytest.fixture
def own_cgroup():
    return Path(cgroup_parent() or pytest.skip("no cgroup can be made here"))


@pytest.fixture
def enclosed(tmp_path, fork_server, own_cgroup):
    """An attempt inside a cgroup of 100Mi."""
    enclosing = Cgroup(Path(own_cgroup, f"test-{os.urandom(8).hex()}"))
    enclosing.create(100 * MI)
    if enclosing.name == "cgroup-v2":
        (enclosing.path / "cgroup.subtree_control").write_text("+memory")
    yield Attempt(tmp_path, str(enclosing.path), fork_server)
    enclosing.close()


@pytest.mark.skipif(os.geteuid(), reason="only root sees who is charged for a page")
def test_as_root_a_cgroup_shows_whose_even_a_brief_file_is(enclosed, in_shm):
    assert (enclosed.start(f"echo a > {in_shm}").ending(), in_shm.exists()) == (("exited", 0), False)


def test_a_kill_by_an_enclosing_cgroup_is_an_eviction_with_the_true_peak(enclosed):
    result = enclosed.start(hog(200), memory=500 * MI).result()
    assert result["ending"] == "evicted"
    # The kernel's record of a cgroup's peak includes the huge page, of 2Mi, that its parent then refused.
    assert 80 * MI < result["peak_memory"] <= 102 * MI and "below its own limit" in result["message"]


def test_a_job_at_its_limit_with_page_cache_is_still_evicted_by_an_enclosing_cgroup(enclosed, on_disk):
    be_first_victim = "open('/proc/self/oom_score_adj', 'w').write('1000'); held = b'x' * (30 << 20)"
    wait = python(be_first_victim, "open('full', 'w'); time.sleep(600)")
    enclosed.start(f"dd if=/dev/zero of={on_disk} bs=1M count=100 conv=fsync", wait, time_limit=30)
    until((enclosed.path / "full").exists)
    (path := enclosed.path / "neighbour").mkdir()
    Attempt(path, enclosed.cgroup_parent, enclosed.fork_server).start(hog(200), memory=500 * MI).result()
    result = enclosed.result()
    assert (result["ending"], result["peak_memory"] < 50 * MI) == ("evicted", True)


def test_a_kill_at_its_own_limit_is_an_oom_though_an_enclosing_cgroup_ran_out_before(enclosed):
    enclosed.start("touch began; until [ -e go ]; do sleep 0.01; done", hog(200))
    until((enclosed.path / "began").exists)
    (path := enclosed.path / "neighbour").mkdir()
    neighbour = Attempt(path, enclosed.cgroup_parent, enclosed.fork_server).start(hog(200), memory=500 * MI)
    assert neighbour.ending()[0] == "evicted"
    (enclosed.path / "go").touch()
    assert enclosed.ending()[0] == "oom"


@pytest.mark.parametrize(
    ("kills", "exit_code", "is_evicted"), [(4, 137, True), (3, 137, False), (4, 1, False)]
)
def test_the_watchdog_takes_a_sigkill_for_the_kernels_only_if_one_was_counted(
    monkeypatch, kills, exit_code, is_evicted
):
    monkeypatch.setattr(watchdog, "_kills_nearby", iter([3, kills]).__next__)
    (limit := watchdog.Watchdog(1 << 50)).memory()
    assert limit.was_killed_from_outside(exit_code) == is_evicted
