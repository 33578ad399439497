"""What a node's clean-up must leave, and what must not stop it."""

import os
import subprocess
import sys

from mulligan.activities.node import cleanup
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.temporal import rpc
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import moment


def ended_attempt(dirs, job):
    folder = dirs.attempt(AttemptId(job=job, submitted_at=moment(0), number=1))
    folder.scratch.mkdir(parents=True)
    folder.result.touch()
    os.utime(folder.result, (0, 0))
    return folder


async def test_outputs_that_wait_for_the_store_stay_for_as_long_as_their_job_is_open(tmp_path, monkeypatch):
    async def is_open(_, job):
        return job != "terminated"

    monkeypatch.setattr(rpc, "is_open", is_open)
    folders = {job: ended_attempt(NodeDirs(tmp_path), job) for job in ("waiting", "terminated", "stored")}
    folders["waiting"].unsent.touch()
    folders["terminated"].unsent.touch()
    await cleanup.clean_up(None, NodeDirs(tmp_path), NodeOptions())
    assert [job for job, folder in folders.items() if folder.scratch.exists()] == ["waiting"]


async def test_a_folder_that_is_very_deep_goes_and_one_that_cannot_go_stops_no_other(tmp_path, monkeypatch):
    folders = {job: ended_attempt(NodeDirs(tmp_path), job) for job in ("deep", "a", "stuck", "z")}
    dig = "import os\nfor _ in range(2500): os.mkdir('a'); os.chdir('a')\nos.chmod('.', 0)"
    subprocess.run([sys.executable, "-c", dig], cwd=folders["deep"].scratch, check=True)
    remove = cleanup.remove_folder

    def remove_unless_stuck(folder):
        if folder == folders["stuck"].scratch:
            raise PermissionError("not ours")
        remove(folder)

    monkeypatch.setattr(cleanup, "remove_folder", remove_unless_stuck)
    await cleanup.clean_up(None, NodeDirs(tmp_path), NodeOptions())
    assert [job for job, folder in folders.items() if folder.scratch.exists()] == ["stuck"]
