"""The rule by which a node's old folders go."""

import os
import time

from mulligan.activities.node.cleanup import clean_up
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.stream_files import STREAM
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.temporal import rpc
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import moment


async def test_scratch_goes_after_a_day_and_logs_a_month_after_the_job_has_ended(tmp_path, monkeypatch):
    dirs = NodeDirs.of(tmp_path, "p", "n", tmp_path / "shared")
    dirs.live.mkdir(parents=True)
    (precious := tmp_path / "precious").mkdir()
    (precious / "file").touch()

    def attempt_of(job, days, *, has_ended=True):
        attempt = AttemptId(job=job, submitted_at=moment(0), number=1)
        folder = dirs.attempt(attempt)
        for path in (folder.scratch / "locked" / "in", dirs.log(attempt), dirs.checkpoint(attempt)):
            path.mkdir(parents=True)
        (folder.scratch / "link").symlink_to(precious)
        (folder.scratch / "locked").chmod(0o500)
        (dirs.log(attempt) / "log").touch()
        (dirs.log(attempt) / STREAM).mkdir()
        (folder.result if has_ended else dirs.live_entry(attempt)).touch()
        dirs.note_owner(attempt)
        for top in (folder.path.parent, dirs.log(attempt).parent):
            for path in (top, *top.rglob("*")):
                os.utime(path, (time.time() - days * 86400,) * 2, follow_symlinks=False)
        return attempt

    async def is_open(_, job):
        return job in ("still/open", "array", "running")

    monkeypatch.setattr(rpc, "is_open", is_open)
    attempts = [
        attempt_of("new", 0.9),
        attempt_of("week", 7),
        attempt_of("old", 31),
        attempt_of("still/open", 31),
        attempt_of("array.7", 31),
        attempt_of("running", 31, has_ended=False),
    ]
    await clean_up(None, dirs, NodeOptions())
    assert [
        (
            dirs.attempt(each).scratch.exists(),
            dirs.attempt(each).path.exists(),
            dirs.checkpoint(each).exists(),
        )
        for each in attempts
    ] == [
        (True, True, True),
        (False, True, True),
        (False, False, False),
        (False, True, True),
        (False, True, True),
        (True, True, True),
    ]
    assert (precious / "file").exists()
    with_stream = [each.job for each in attempts if (dirs.log(each) / STREAM).exists()]
    assert with_stream == ["new", "still/open", "array.7", "running"]
