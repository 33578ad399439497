"""The files alone, with no stack: a copy of the inputs, the command in it, and its outputs brought back."""

import subprocess
import time

import pytest

from mulligan.activities.store.delivery import FolderOrigin, deliver
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.output_files import list_outputs, scan
from mulligan.activities.store.removals import with_safe_removals
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import receive, send
from oracle.examples import example_of, seeds
from oracle.folders import Before, differences


@pytest.mark.parametrize("seed", seeds(60))
async def test_the_named_outputs_are_those_of_a_run_by_hand_and_nothing_else_changes(seed, tmp_path):
    def run_in(folder):
        command = ["sh", "-c", example.script(runs_in_place=True)]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, umask=0o022)
        return done.returncode, done.stdout

    example, scratch = example_of(seed, tmp_path / "names"), tmp_path / "scratch"
    project, by_hand = example.make_project(tmp_path / "user"), example.make_project(tmp_path / "by-hand")
    (tmp_path / "store").mkdir()
    store, before, began_at = (
        Store(str(tmp_path / "store"), "n", "p"),
        Before(project, example.outputs),
        time.time(),
    )

    listed = list_inputs(project, ["."], outputs=example.outputs).listed
    inputs = await receive(store, await send(store, project, listed), scratch)
    stamps = scan(scratch, example.outputs)
    assert run_in(scratch) == run_in(by_hand)
    found = with_safe_removals(
        list_outputs(scratch, example.outputs, before=stamps), inputs, scratch, scratch
    )
    digest = await send(store, scratch, found.listed)
    delivery = await deliver(
        store,
        digest,
        project,
        FolderOrigin(began_at, {each.path: each for each in inputs.entries}, (project,)),
    )
    assert (differences(before, by_hand), delivery.blocked) == ({}, [])
