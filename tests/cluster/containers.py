"""Stands in for a container runtime: a container is a plain process, and its image is only a name."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from mulligan.engine.spec.quantities import parse_memory

ENTRYPOINT = ["echo", "entrypoint"]


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def expanded(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)


class Container:
    def __init__(self, spec, folder, values, mounts):
        """`values` gives a variable's value from its source, and `mounts` the folder behind each path."""
        self.spec, self._message = spec, folder / f"{spec['name']}.message"
        paths, env = mounts | {spec["terminationMessagePath"]: self._message}, {"PATH": os.environ["PATH"]}
        for each in spec.get("env", ()):
            value = values(each["valueFrom"]) if "valueFrom" in each else expanded(each.get("value", ""), env)
            env[each["name"]] = str(paths.get(value, value))
        self._message.touch()
        self._process = subprocess.Popen(
            [expanded(word, env) for word in (*spec.get("command", ENTRYPOINT), *spec.get("args", ()))],
            env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True,
        )  # fmt: skip
        self.lines, self.started_at, self.ended, self._ran_out = [], now(), None, False
        # The kubelet serves only the lines after these.
        self.rotated_lines, self.is_lost = 0, False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self._process.stdout:
            for line in self._process.stdout:
                self.lines.append((datetime.now(UTC), line))

    def signal(self, number):
        if not self.ended:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def state(self):
        if not self.ended and self._process.poll() is None:
            limit = self.spec.get("resources", {}).get("limits", {}).get("memory")
            with suppress(psutil.Error):
                if limit and psutil.Process(self._process.pid).memory_info().rss > parse_memory(limit):
                    self._ran_out = True
                    self.signal(signal.SIGKILL)
            return {"running": {"startedAt": self.started_at}}
        self.ended = self.ended or self._end()
        return {"terminated": self.ended}

    def _end(self):
        self.signal(signal.SIGKILL)
        self._reader.join()
        code, message = self._process.returncode, self._message.read_text()[-4096:]
        if code and not message and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            message = b"".join(line for _, line in self.lines[-80:])[-2048:].decode(errors="replace")
        reason = "OOMKilled" if self._ran_out else "Error" if code else "Completed"
        exit_code = code if code >= 0 else 128 - code
        if self.is_lost:
            exit_code, reason = 255, "Unknown"
        return {
            "exitCode": exit_code,
            "reason": reason,
            "message": message,
            "startedAt": self.started_at,
            "finishedAt": now(),
        }
