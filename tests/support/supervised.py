"""One attempt under a real supervisor, with no agent."""

import os
import time
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.process.forkserver import is_supervised
from mulligan.engine.spec.job import argv
from support.specs import MI
from support.waiting import until


class Attempt:
    def __init__(self, path, cgroup_parent, fork_server):
        self.fork_server = fork_server
        self.path, self.folder, self.cgroup_parent = path, AttemptDir(path), cgroup_parent

    def start(self, *commands, **launch):
        write_json(self.folder.lease, time.monotonic() + 200)
        defaults = {"commands": list(map(argv, commands)), "start_window": 300, "env": {"PATH": os.environ["PATH"]}, "cwd": str(self.path), "memory": 64 * MI, "time_limit": None, "umask": 0o22,
                    "grace_period": 0.2, "cgroup_parent": self.cgroup_parent, "log_dir": str(self.path), "log_limit": MI}  # fmt: skip
        write_json(self.folder.launch, defaults | launch)
        self.fork_server.start_supervisor(self.folder)
        return self

    def result(self):
        until(lambda: not is_supervised(self.folder))
        assert not self.folder.errors.exists(), self.folder.errors.read_text()
        if cgroup := (read_json(self.folder.started) or {}).get("cgroup"):
            assert not Path(cgroup).exists()
        return read_json(self.folder.result)

    def ending(self):
        result = self.result()
        return result["ending"], result["exit_code"]
