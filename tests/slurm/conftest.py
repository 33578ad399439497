import json
import shlex
from itertools import count
from pathlib import Path
from textwrap import dedent

import pytest

from support.lab import lab
from support.slurm_site import AS_OPERATOR, WITH_OUR_COMMANDS, start_mulligan

_FOLDERS = count()


@pytest.fixture(scope="module")
def machines():
    with lab() as made:
        start_mulligan(made)
        yield made
        made[0]("root", f"{AS_OPERATOR} mulligan down")


class Shell:
    """Alice on `head`, in a new folder that both machines mount, with our commands and the cases' helpers."""

    def __init__(self, head):
        self._head, self.path = head, f"/srv/{next(_FOLDERS)}"
        head("alice", f"mkdir {self.path}")
        self.folder = head.folder.parent / self.path[1:]
        self.write(".helpers", Path(__file__).with_name("helpers.sh").read_text())

    def write(self, name, text):
        (self.folder / name).write_text(dedent(text).lstrip())

    def read(self, name):
        return (self.folder / name).read_text()

    def __call__(self, script, status=0):
        enter = f"{WITH_OUR_COMMANDS} cd {self.path}; . ./.helpers; unset LC_ALL"
        return self._head("alice", f"{enter}\n{dedent(script)}", status, seconds=400).stdout

    def records(self):
        """The jobs that started in this folder or beneath it, oldest first."""
        listed = self("sacct -nXP -o JobID,WorkDir").split()
        ids = [
            job
            for job, _, folder in (each.partition("|") for each in listed)
            if Path(folder).is_relative_to(self.path)
        ]
        return [
            json.loads(self(f"mulligan wait {each} >&2; mulligan show --json {shlex.quote(each)}"))
            for each in ids
        ]

    def causes(self):
        """For each job, what ended each of its attempts."""
        return [
            [each["subcategory"] or each["category"] for each in job["attempts"]] for job in self.records()
        ]


@pytest.fixture
def alice(machines):
    return Shell(machines[0])
