"""A power cut, played by copying a loop device's file: the copy lacks whatever was not synced."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.program import mulligan_in


@contextmanager
def mounted(image, folder):
    folder.mkdir(exist_ok=True)
    # The journal would otherwise commit every five seconds.
    if subprocess.run(["mount", "-o", "loop,commit=600", image, folder]).returncode:
        pytest.skip("It needs to mount a loop device.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_job_that_was_acknowledged_runs_after_a_power_cut(tmp_path):
    if os.geteuid() or not shutil.which("mkfs.ext4"):
        pytest.skip("It needs root and mkfs.ext4.")
    disk, copy, place = tmp_path / "disk", tmp_path / "copy", tmp_path / "mount"
    subprocess.run(["mkfs.ext4", "-q", disk, "200M"], check=True)
    (tmp_path / "data").write_text("kept")
    home = {"MULLIGAN_HOME": str(place / "new/home")}
    with mounted(disk, place), mulligan_in(tmp_path, **home) as before:
        before.start("up", until_said="Ready")
        # The node's own files, such as its copy of the inputs, are not synced.
        before("run", "--input", "data", "--", "true")
        before("cordon", "local")
        jobs = [
            before("submit", *words).stdout.strip()
            for words in (["--input", "data", "--", "cat", "data"], ["--", "printf", "kept"])
        ]
        subprocess.run(["cp", "--sparse=always", disk, copy], check=True)
    (tmp_path / "data").unlink()
    with mounted(copy, place), mulligan_in(tmp_path, **home) as after:
        # At worst a file comes back with its size and without its content.
        for cached in place.glob("**/cache/*"):
            cached.write_bytes(bytes(cached.stat().st_size))
        after.start("up", until_said="Ready")
        after("uncordon", "local")
        after("wait", *jobs)
        assert [after("logs", job).stdout for job in jobs] == ["kept", "kept"]
