"""The installed `mulligan` program, in a home and a directory of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from textwrap import dedent

import psutil

from support.waiting import until

PROGRAM = Path(sys.executable).with_name("mulligan")


HARD_LIMIT = {"kind": "RetryPolicy", "name": "default", "extends": "default", "growInPlace": False}


def hog(mebibytes):
    """It holds its memory long enough for the watchdog too."""
    return [sys.executable, "-Sc", f"import time; ballast = b'x' * ({mebibytes} << 20); time.sleep(0.7)"]


def shared_key(folder):
    """The variable that gives a fleet's machines one key."""
    (key := folder / "shared.key").touch(0o600)
    key.write_text("0123456789abcdef" * 2)
    return {"MULLIGAN_KEY_FILE": str(key)}


class Mulligan:
    def __init__(self, folder, **env):
        self.folder, self.home = folder, folder / "home"
        folder.mkdir(exist_ok=True)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TEMPORAL_", "MULLIGAN_"))
        }
        self.env = (
            inherited
            | {"MULLIGAN_HOME": str(self.home), "TEMPORAL_CONFIG_FILE": str(folder / "none.toml")}
            | env
        )
        self.started, self._numbers = [], count()

    def file(self, *documents):
        path = self.folder / f"{next(self._numbers)}.yaml"
        path.write_text(
            "\n---\n".join(dedent(each) if isinstance(each, str) else json.dumps(each) for each in documents)
        )
        return str(path)

    def __call__(self, *arguments, status=0, **env):
        done = subprocess.run(
            [PROGRAM, *arguments],
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stderr
        return done

    def json(self, command, *arguments, status=0):
        return json.loads(self(command, "--json", *arguments, status=status).stdout)

    def submit(self, *documents):
        return self("submit", self.file(*documents)).stdout.split()

    def until_state(self, job, state):
        return until(lambda: self.json("show", job), lambda record: record["state"] == state)

    def start(self, *arguments, until_said=None):
        output = self.folder / f"{next(self._numbers)}.out"
        with output.open("w") as stream:
            process = subprocess.Popen(
                [PROGRAM, *arguments],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        process.said = output.read_text
        self.started.append(process)
        if until_said:
            until(lambda: until_said in process.said() or process.poll() is not None)
            assert process.poll() is None, process.said()
        return process

    def processes(self):
        """The stack, its server and the supervisors all name the home on their command lines."""
        return [
            each.info["cmdline"]
            for each in psutil.process_iter(["cmdline"])
            if any(str(self.home) in word for word in each.info["cmdline"] or ())
        ]

    def close(self):
        for process in reversed(self.started):
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()


@contextmanager
def mulligan_in(folder, **env):
    mulligan = Mulligan(folder, **env)
    try:
        yield mulligan
    finally:
        mulligan.close()
