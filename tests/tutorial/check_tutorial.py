"""Runs the tutorial as it is written, but for its installation and its two ports."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from mulligan.worker.embedded.server import free_ports
from support.pages import script_of
from support.program import Mulligan
from support.s3 import seaweedfs
from support.server import temporal_on_path

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.timeout(600)
def test_the_tutorial_ends_with_the_best_of_six_models_from_two_nodes_and_a_pipeline_that_is_cached(tmp_path):
    page = PAGE.read_text()
    for written, free in zip(("7233", "8333"), free_ports(2), strict=True):
        page = page.replace(written, str(free))
    path = os.pathsep.join(
        map(str, (Path(sys.executable).parent, seaweedfs().parent, temporal_on_path(tmp_path)))
    )
    with (tmp_path / "said").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", "".join(script_of(page))],
            cwd=tmp_path,
            env=Mulligan(tmp_path, PATH=path).env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0, (tmp_path / "said").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    said = (tmp_path / "said").read_text()
    rows = re.findall(r"^(train-\w+\.\d)\s+Succeeded\s+\S+\s+\d+\s+([\d.]+)", said, re.M)
    best, accuracy = rows[0]
    assert len(rows) == 6 and float(accuracy) == max(float(each) for _, each in rows) > 0.9
    assert f"accuracy {float(accuracy):.3f}" in said
    assert [file.parent.name for file in tmp_path.glob("spirals/models/*/model.npz")] == [best]
    assert all(any(tmp_path.glob(f"fleet/{node}/nodes/*/*/jobs/train-*")) for node in "ab")
    [best] = {file.read_bytes() for file in tmp_path.glob("spirals/pick-*/best.npz")}
    assert {file.read_bytes() for file in tmp_path.glob("spirals/fit-*.1/model.npz")} == {best}
    assert "3 jobs did not run, but took earlier work from the cache." in said
