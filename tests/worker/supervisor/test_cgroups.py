"""Finding and preparing cgroups. The v2 tests use plain files that stand in for the kernel's."""

import shutil
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mulligan.activities.node.dirs import NodeDirs
from mulligan.engine.attempt.messages import AttemptId
from mulligan.worker.supervisor.cgroups import Cgroup, cgroup_in, delegate

V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "35 25 0:30 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"


@pytest.mark.parametrize(
    ("memberships", "mounts", "expected"),
    [
        ("0::/user.slice/a.scope", V2, "/sys/fs/cgroup/user.slice/a.scope"),
        ("4:memory:/docker/x/job\n0::/", f"{V2}\n{V1}", "/sys/fs/cgroup/memory/job"),
        ("4:memory:/elsewhere", V1, None),
        ("0::/../outside", V2, None),
    ],
)
def test_our_own_cgroup_is_found_and_no_other(memberships, mounts, expected):
    assert cgroup_in(memberships, mounts) == (expected and Path(expected))


@pytest.fixture
def scope(tmp_path):
    for name, content in {"controllers": "cpu memory", "subtree_control": "", "procs": "12\n"}.items():
        (tmp_path / f"cgroup.{name}").write_text(content)
    return tmp_path


def test_under_v2_our_processes_step_down_into_a_leaf(scope):
    (scope / "cgroup.controllers").write_text("memory")
    assert delegate(scope, [12]) == scope
    assert (
        (scope / "mulligan-agent/cgroup.procs").read_text(),
        (scope / "cgroup.subtree_control").read_text(),
    ) == ("12", "+memory")


def test_under_v2_a_strangers_process_is_never_moved(scope):
    with pytest.raises(PermissionError):
        delegate(scope, [13])
    assert not (scope / "mulligan-agent").exists()


@pytest.mark.parametrize(
    ("unit", "systemctl", "is_taken"),
    [
        ("user@7.service/a.scope", '[ "$1" = --user ] && echo LoadState=loaded Delegate=no', False),
        ("system.slice/a.service", '[ "$1" = --system ] && echo LoadState=loaded Delegate=no', False),
        ("system.slice/a.service", "echo LoadState=loaded Delegate=yes", True),
        ("system.slice/docker-1.scope", "echo LoadState=not-found Delegate=no", True),
        ("system.slice/docker-1.scope", None, True),
    ],
)
def test_under_v2_a_unit_that_systemd_has_not_delegated_is_left_alone(
    scope, monkeypatch, unit, systemctl, is_taken
):
    (cgroup := scope / unit).mkdir(parents=True)
    for file in scope.glob("cgroup.*"):
        shutil.copy(file, cgroup)
    if systemctl:
        (scope / "systemctl").write_text(f"#!/bin/sh\n{systemctl}")
        (scope / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(scope))
    with nullcontext() if is_taken else pytest.raises(PermissionError):
        delegate(cgroup, [12])
    assert (cgroup / "mulligan-agent").exists() == is_taken


def test_under_v2_the_counters_are_read_without_page_cache(scope):
    cgroup = Cgroup(scope / "attempt")
    cgroup.create(1000)
    (cgroup.path / "memory.stat").write_text("anon 300\nfile 600\nshmem 20\n")
    (cgroup.path / "memory.events").write_text("max 4\noom 1\noom_kill 1\n")
    assert ((cgroup.path / "memory.max").read_text(), cgroup.memory(), cgroup.ran_out()) == (
        "1000",
        320,
        True,
    )


@pytest.mark.parametrize("job", ["..", "../../etc", "/etc/passwd", "a\0b", "é" * 255])
def test_no_id_leads_outside_the_nodes_folder(tmp_path, job):
    dirs = NodeDirs.of(tmp_path, "p", "n")
    attempt = AttemptId(job=job, submitted_at=datetime.now(UTC), number=1)
    assert dirs.log(attempt).resolve().parent.parent == dirs.root.resolve() / "jobs"


@pytest.mark.parametrize(("ooms", "is_outside"), [(0, True), (1, False)])
def test_under_v2_a_kill_without_an_oom_of_its_own_came_from_outside(scope, ooms, is_outside):
    (cgroup := Cgroup(scope / "attempt")).create(1000)
    (cgroup.path / "memory.events").write_text(f"max 900\noom {ooms}\noom_kill 1\n")
    assert (cgroup.ran_out(), cgroup.was_killed_from_outside(137)) == (True, is_outside)
