"""The ways into a job that need no pool: what is explained, and `kubectl` and `ssh` as stand-ins."""

import os
import subprocess
from unittest.mock import Mock

import pytest

from mulligan.client.internal.jobs.inside import query_for
from mulligan.client.internal.jobs.pod_exec import enter_pod, processes_in
from mulligan.engine.attempt.inside import Door, PodPlace
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.model import moment
from mulligan.worker.door_routes import enter_by

POD = PodPlace(namespace="batch", name="j-1", container="main", secret_variables=("DB",))
# It reports a status as the real one does.
KUBECTL = """
    while [ "$1" != -- ]; do echo "$1"; shift; done >"$0.flags"; shift
    "$@" || { status=$?; echo "command terminated with exit code $status" >&2; exit $status; }
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    return write


@pytest.mark.parametrize(
    ("state", "rank", "said"),
    [("Queued", 0, "mulligan why j"), ("Failed", 0, r"has ended \(Failed\)"), ("Running", 1, "from 0 to 0")],
)
async def test_a_job_that_cannot_be_entered_is_explained(state, rank, said):
    attempts = [Attempt(number=1, node="a", memory_bytes=1)]
    record = JobRecord(
        id="j", name="j", queue="q", job_set_id="s", submitted_at=moment(0), state=state, attempts=attempts
    )
    with pytest.raises(InputError, match=said):
        await query_for(Mock(), record, rank, "shell")


@pytest.mark.parametrize("status", [0, 1, 7])
async def test_a_command_in_a_pod_has_its_own_status_and_errors(stand_in, tmp_path, capfd, status):
    stand_in("kubectl", KUBECTL)
    farewell = await enter_pod(POD, ["sh", "-c", f'printf "$0"; printf comma >&2; exit {status}', "$(id)"])
    assert (farewell["exit_code"], *capfd.readouterr()) == (status, "$(id)", "comma")
    flags = (tmp_path / "kubectl.flags").read_text().split()
    assert flags[0] == "exec" and flags[-3:] == ["--namespace=batch", "--container=main", "pod/j-1"]


@pytest.mark.parametrize("script", ["exit 0", "echo 'error: forbidden' >&2; exit 1"])
async def test_a_kubectl_that_has_not_heard_the_end_gives_no_status(stand_in, script):
    stand_in("kubectl", script)
    assert await enter_pod(POD, ["true"]) is None
    with pytest.raises(UnavailableError, match="could not list"):
        await processes_in(POD)


async def test_a_pods_processes_are_listed_without_its_secrets(stand_in, monkeypatch):
    stand_in("kubectl", KUBECTL)
    monkeypatch.setenv("DB", "hunter2 %s")
    with subprocess.Popen(["sh", "-c", "read line", "hunter2 %s"], stdin=subprocess.PIPE) as process:
        [found] = [each for each in await processes_in(POD) if each.pid == process.pid]
    assert (found.command, found.parent_pid) == ("sh -c read line ***", os.getpid())


async def test_a_nodes_address_is_never_an_option_of_ssh_and_an_ssh_that_ends_early_is_no_success(
    stand_in, tmp_path
):
    stand_in("ssh", 'printf "%s\\n" "$@" >"$0.words"')
    door = Door(
        socket="mulligan-none", uid=0, password="hunter2", host="-oProxyCommand=id", python="/a b/python"
    )
    with pytest.raises(UnavailableError, match="no host's name"):
        await enter_by(door, ["true"])
    with pytest.raises(UnavailableError, match="nothing was run"):
        await enter_by(door.but(host="ada"), ["true"])
    *_, dashes, host, remote = (tmp_path / "ssh.words").read_text().splitlines()
    assert (dashes, host) == ("--", "ada") and remote.startswith("'/a b/python' ") and "hunter2" not in remote
