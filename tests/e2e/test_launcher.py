"""The stack that a command forks is as separate from it as a new program would be."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support.program import PROGRAM
from support.waiting import until

WITHOUT_A_NEW_TITLE = """
from mulligan.cli.main import main
from mulligan.worker.embedded import process_title
process_title.retitle = lambda *_: False
main()
"""
WITH_A_THREAD = """
import threading
from mulligan.cli.main import main
threading.Thread(target=threading.Event().wait, daemon=True).start()
main()
"""
CLIENTS = {
    "forked": [PROGRAM],
    "forked and replaced": [sys.executable, "-c", WITHOUT_A_NEW_TITLE],
    "spawned": [sys.executable, "-c", WITH_A_THREAD],
}


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_the_stack_keeps_nothing_of_its_client_and_stops_once_that_is_killed(mulligan, client):
    started, (reading, writing) = mulligan.folder / "started", os.pipe()
    secrets = {"TEMPORAL_UNUSED": "for the client", "HOOK": "http://127.0.0.1:1/token"}
    run = subprocess.Popen(
        [*client, "run", "--webhook", "hook=env:HOOK", "--", "sh", "-c", f"touch {started}; sleep 600"],
        cwd=mulligan.folder,
        env=mulligan.env | secrets,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[writing],
        start_new_session=True,
    )
    with run, os.fdopen(reading), os.fdopen(writing, "w"):
        try:
            until(started.exists)
            [stack] = psutil.Process(run.pid).children()
            folder = mulligan.home / "stack"
            assert stack.cmdline()[1:5] == ["-P", "-m", "mulligan.worker.embedded", str(mulligan.home)]
            assert stack.name() == Path(stack.cmdline()[0]).name != "mulligan"
            assert (os.getsid(stack.pid), stack.cwd()) == (stack.pid, str(folder))
            assert stack.environ()["MULLIGAN_HOME"] == str(mulligan.home)
            assert not secrets.keys() & stack.environ().keys()
            opened = open_files(stack.pid)
            assert [opened[each] for each in "012"] == [os.devnull, *[str(folder / "stack.log")] * 2]
            of_client = open_files(run.pid)
            assert not {of_client[each] for each in (*"012", str(writing))} & set(opened.values())
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    until(lambda: not mulligan.processes())
    assert "Cancelling them" in (folder / "stack.log").read_text()


def test_a_command_that_fails_before_it_needs_the_stack_leaves_no_fork(mulligan):
    mulligan("run", "-f", str(mulligan.home / "missing.yaml"), status=2)
    assert mulligan.processes() == []


def open_files(pid):
    found = {}
    for each in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[each.name] = str(each.readlink())
    return found
