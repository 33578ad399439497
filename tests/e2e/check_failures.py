"""Why jobs failed, and the commands that finish their run."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from support.program import mulligan_in
from support.waiting import until

SWEEP = r"""
jobSetId: sweep
jobs:
  - name: train
    matrix: {depth: [2, 8], seed: [0, 1, 2, 3]}
    secrets: {KEY: key}
    env: {HUB_TOKEN: hf_abcdef}
    command: |
      echo "depth $depth"
      test -e mended && exit
      test $depth = 8 && { echo "cannot read data/$seed.csv" >&2; exit 1; }
      test $seed = 1 && { printf 'hun\033[1mter22 was refused by %s\n' $HUB_TOKEN >&2; exit 1; }
      true
  - {name: report, command: echo once >> reported, after: [train]}
"""


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("failures"), THE_KEY="hunter22") as program:
        program.start("up", "--secret", "key=env:THE_KEY", until_said="Ready")
        yield program


def test_the_commands_that_a_failed_sweep_prints_finish_it(mulligan):
    train, report = mulligan.submit(SWEEP)
    said = mulligan("wait", "--set", "sweep", status=1).stderr
    assert "4 jobs: Exited with 1 (uncategorized). cannot read data/0.csv" in said
    assert "All of them have depth=8." in said and "*** was refused by ***" in said and "ter22" not in said
    [late] = mulligan.submit({"jobs": [{"command": "true", "after": [train]}]})
    groups = mulligan.json("failures", train)["failures"]
    assert [each["retry"] for each in groups] == re.findall(r"Rerun: +(.*)", said)
    assert re.search(rf"{train}.4 .* uncategorized .* cannot read data/0.csv", mulligan("ls").stdout)
    logs = mulligan("logs", "--set", "sweep", "--failed").stdout
    assert f"{train}.1| depth 2\n" in logs and logs.count("| depth") == 5
    (mulligan.folder / "mended").touch()
    retried = [mulligan.json(*shlex.split(each["retry"])[1:])["retried"] for each in groups]
    assert retried[0] == [f"{train}.{index}" for index in range(4, 8)]
    assert sorted(retried[1]) == sorted([f"{train}.1", report, late])
    assert mulligan("logs", "-f", train).stdout.count("| depth") == 8
    mulligan("wait", report, late)
    assert (mulligan.folder / "reported").read_text() == "once\n"


def test_show_gives_the_whole_job_while_it_runs_and_after(mulligan):
    command = ["sh", "-c", "until test -e go; do sleep 0.1; done"]
    [job] = mulligan("submit", "--env", "A=b c", "--cpu", "500m", "--", *command).stdout.split()
    live = until(
        lambda: mulligan.json("show", job), lambda job: any(each["scratch"] for each in job["attempts"])
    )
    [listed] = mulligan.json("ls", "--name", "sh")["jobs"]
    assert listed["node"] == live["attempts"][0]["node"] and listed["seconds"] > 0
    assert [live[each] for each in ("command", "env", "workingDir", "cpu", "gpus")] == [
        command,
        {"A": "b c"},
        str(mulligan.folder),
        0.5,
        0,
    ]
    (mulligan.folder / "go").touch()
    scratch = mulligan.json("wait", job)["jobs"][0]["attempts"][0]["scratch"]
    assert scratch == live["attempts"][0]["scratch"] and not Path(scratch).exists()
    assert all(each in mulligan("show", job).stdout for each in (scratch, "A='b c'", shlex.join(command)))


def test_a_job_that_cannot_grow_is_not_promised_more_memory(mulligan):
    mulligan(
        "apply", "-f", mulligan.file({"kind": "Queue", "name": "small", "maxResources": {"memory": "32Mi"}})
    )
    hog = [sys.executable, "-c", "import time; held = b'x' * (100 << 20); time.sleep(60)"]
    [job] = mulligan.submit({"queue": "small", "jobs": [{"command": hog, "resources": {"memory": "32Mi"}}]})
    said = mulligan("wait", job, status=1).stderr + mulligan("failures", job).stdout
    assert "raise its queue's limit" in said and "A rerun gets more memory" not in said
