"""What short commands load. Their imports are most of their time."""

import os
import re
import subprocess
import sys

import pytest

LS = "from mulligan.cli.main import main; sys.argv[1:] = ['ls']; main()"
SBATCH = "from mulligan.adapters.slurm.dispatch import run; run('sbatch', ['--wrap', 'true'])"
UNUSED = (
    "mulligan.activities.control",
    "mulligan.activities.node.logs",
    "mulligan.client._executor",
    "mulligan.engine.array.machine",
    "mulligan.engine.job.machine",
    "mulligan.engine.pods",
    "mulligan.engine.pool.machine",
    "mulligan.engine.scheduling.scheduler",
    "mulligan.web",
    "mulligan.worker",
    "mulligan.workflows",
    "ruamel",
    "temporalio.worker",
    "uvloop",
)
COUNT_UNBUILT = """
from mulligan.engine.short_lived import declare_command
declare_command()
from unittest.mock import MagicMock, patch
from mulligan.engine.model import Model
from mulligan.worker import control_worker, node_agent

def unbuilt(model):
    return (not model.__pydantic_complete__) + sum(map(unbuilt, model.__subclasses__()))

with patch.object(control_worker, "Worker"), patch.object(node_agent, "Worker"):
    {make}
print(unbuilt(Model))
"""


@pytest.mark.parametrize("program", [LS, SBATCH], ids=["ls", "sbatch"])
def test_a_short_command_loads_no_worker_workflow_or_state_machine(program, tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", f"import sys; {program}"],
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MULLIGAN_HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "no embedded stack runs" in done.stderr
    loaded = re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.MULTILINE)
    assert "temporalio.client" in loaded
    assert [name for name in loaded if name.startswith(UNUSED)] == []


@pytest.mark.parametrize(
    "make",
    [
        "control_worker.control_workers(MagicMock(identity='me'), 'default', [print])",
        "node_agent.call_worker(MagicMock(), 'queue', [])",
    ],
    ids=["control", "node"],
)
def test_a_worker_has_every_model_built_before_it_polls(make, tmp_path):
    program = COUNT_UNBUILT.format(make=make)
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "0\n"
