import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mulligan.worker import control_worker

ROOT = Path(__file__).parents[2]
REPLAY = """
import asyncio, gzip, json, sys
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer
from mulligan.worker.control_worker import JOB_WORKFLOWS, sandbox

recorded = next(each for each in json.load(gzip.open(sys.argv[1])) if each["id"] == "foreign")
replayer = Replayer(workflows=JOB_WORKFLOWS, workflow_runner=sandbox(), data_converter=pydantic_data_converter)
asyncio.run(replayer.replay_workflow(WorkflowHistory.from_json(recorded["id"], recorded["history"])))
"""


@pytest.mark.parametrize(
    ("file", "imported", "call", "refused"),
    [
        ("job.py", "import time", "time.time()", "time.time"),
        ("common.py", "from random import random", "random()", "random.random"),
    ],
)
def test_the_sandbox_refuses_a_workflow_that_reads_the_clock_or_draws_a_number(
    tmp_path, file, imported, call, refused
):
    changed = shutil.copytree(ROOT / "workflows", tmp_path / "mulligan" / "workflows") / file
    source = changed.read_text().replace("workflow.info()", f"({call}, workflow.info())[1]")
    changed.write_text(f"{imported}\n{source}")
    replay = subprocess.run(
        [sys.executable, "-c", REPLAY, ROOT / "tests" / "stored" / "0.3.0" / "histories.json.gz"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert replay.returncode and f"Cannot access {refused}" in replay.stderr


def test_the_workflows_as_they_are_need_not_be_imported_again_for_each_job():
    assert "mulligan.workflows" in control_worker.sandbox().restrictions.passthrough_modules
