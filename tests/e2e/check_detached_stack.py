"""`up --detach`, `down` and `ui`."""

import json
import os
import pty
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from mulligan.client.internal.pool.stack_files import StackFiles
from support.program import PROGRAM
from support.waiting import is_alive, pid_in, until

SLEEPER = ["sh", "-c", "echo $$ > pid; exec sleep 600"]


@pytest.fixture(autouse=True)
def _nothing_stays(mulligan):
    yield
    subprocess.run([PROGRAM, "down"], env=mulligan.env, capture_output=True, check=False, timeout=60)


def on_a_terminal(mulligan, *arguments, typed=b"", **env):
    """The terminal is the command's own, so it hangs up when the command ends."""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        os.write(ours, typed)
        subprocess.run(
            ["setsid", "--ctty", "--wait", PROGRAM, *arguments],
            env=mulligan.env | env,
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            check=True,
            timeout=90,
        )
        said = b""
        while not said.endswith((b"`.\r\n", b"workflows\r\n")):
            said += screen.read(4096)
        return said.decode()


def test_a_detached_stack_outlasts_its_terminal_and_stops_when_told(mulligan):
    said = on_a_terminal(mulligan, "up", "--detach", "-f", "-", typed=b"{kind: Node, name: big}\n\x04")
    assert "Nodes     big" in said
    job = mulligan("submit", "--", *SLEEPER).stdout.strip()
    pid = pid_in(mulligan.folder / "pid")

    again = mulligan("up", "--detach", "--json")
    stack = json.loads(again.stdout)
    assert (stack["nodes"], "already up" in again.stderr) == (["big"], True)
    other = mulligan.file({"kind": "Node", "name": "other"})
    assert "Run `mulligan down` first" in mulligan("up", "--detach", other, status=2).stderr
    assert "goes on for the `up` of pool default" in mulligan("down", "--pool", "gpu").stderr

    url = mulligan.json("ui", job)["url"]
    assert url == f"{stack['ui']}/namespaces/default/workflows/{job}"
    with build_opener(ProxyHandler({})).open(url) as page:
        assert page.status == 200
    assert "there is no job" in mulligan("ui", "nothing", status=2).stderr
    opened, listing = mulligan.folder / "opened", url.rpartition("/")[0]
    browser = f"sh -c 'echo $0 > {opened}' %s"
    assert (mulligan("ui", BROWSER=browser).stdout, opened.exists()) == (listing + "\n", False)
    on_a_terminal(mulligan, "ui", BROWSER=browser)
    assert opened.read_text() == listing + "\n"
    fleet = {"TEMPORAL_ADDRESS": stack["address"], "MULLIGAN_HOME": str(mulligan.folder / "elsewhere")}
    assert "Set MULLIGAN_UI_URL" in mulligan("ui", status=2, **fleet).stderr
    assert mulligan("ui", job, MULLIGAN_UI_URL=stack["ui"] + "/", **fleet).stdout == url + "\n"

    assert is_alive(pid)
    assert "The stack has stopped." in mulligan("down").stderr
    assert (StackFiles(mulligan.home).running_at(), is_alive(pid)) == (None, False)
    assert "No embedded stack runs" in mulligan("down").stderr


def test_down_stops_an_up_in_another_terminal_and_leaves_a_run_alone(mulligan):
    run = mulligan.start("run", "--", *SLEEPER)
    up = mulligan.start("up", until_said="Ready.")
    pid = pid_in(mulligan.folder / "pid")
    broken = mulligan.file({"kind": "Queue", "name": "q", "retryPolicies": ["absent"]})
    assert "absent" in mulligan("up", "--detach", broken, status=2).stderr
    assert "goes on for 1 `mulligan run` command" in mulligan("down").stderr
    assert (up.wait(30), run.poll(), is_alive(pid)) == (0, None, True)
    run.send_signal(signal.SIGINT)
    until(mulligan.processes, lambda left: not left)
