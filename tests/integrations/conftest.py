import os
import subprocess
from textwrap import dedent

import pytest

from support.program import PROGRAM, mulligan_in

NODE = (
    "{kind: Node, name: a, resources: {cpu: 8, memory: 6Gi, gpu: 2}, labels: {partition: long, arch: fast}}"
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """`mulligan up`, with Slurm's commands in `bin`."""
    with mulligan_in(tmp_path_factory.mktemp("stack")) as mulligan:
        mulligan.start("up", "-f", mulligan.file(NODE, "{kind: Queue, name: lab}"), until_said="Ready")
        mulligan("slurm", "bin")
        mulligan.env["PATH"] = f"{mulligan.folder / 'bin'}:{PROGRAM.parent}:{os.environ['PATH']}"
        yield mulligan


@pytest.fixture
def here(stack, tmp_path, monkeypatch):
    """This process, as a user's shell: in a folder of its own, with the stack's variables."""
    for name in os.environ.keys() - stack.env.keys():
        monkeypatch.delenv(name)
    for name, value in stack.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def sh(here):
    def run(command, status=0):
        done = subprocess.run(
            dedent(command), shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == status, done.stderr
        return done

    return run
