"""Runs the real Slurm's commands, at a pace that a shared controller can bear."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from mulligan.adapters.slurm.shims import REAL_ONLY_VARIABLE, is_shim
from mulligan.engine.errors import InputError

# This many calls may come at once after a quiet time.
_BURST = 6
_CALL_SECONDS = 60
# These would hide jobs from a look-up, size a pilot anew, or describe the job that we ourselves run in.
_LEFT_OUT = re.compile(
    r"(SQUEUE|SCANCEL|SCONTROL|SRUN|SLURMD|PMIX?)_.*|SLURM_(?!CONF|JWT$).*|"
    r"SBATCH_(ARRAY_INX|WAIT|MEM_.*|GPUS.*|GRES|CPUS_.*|EXPORT|CLUSTERS)|"
    r"(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|XDG_RUNTIME_DIR"
)


class SlurmError(Exception):
    """Slurm's own words for a call that failed."""


class Pace:
    def __init__(self, interval: float) -> None:
        self._interval, self._lock, self._paid_until = interval, threading.Lock(), 0.0

    def wait_for_turn(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._paid_until = max(self._paid_until, now) + self._interval
            wait = self._paid_until - now - _BURST * self._interval
        time.sleep(max(wait, 0))


# One for the whole process, however many groups and pools it has.
PACE = Pace(4.0)
# The checks of a group are few and made once, while someone waits for them.
PACE_OF_CHECKS = Pace(0.25)


class SlurmCommands:
    def __init__(self, env: Mapping[str, str], pace: Pace = PACE) -> None:
        self._pace = pace
        self._shown: dict[tuple[str, ...], str] = {}
        self._env = {name: value for name, value in env.items() if not _LEFT_OUT.fullmatch(name)}
        if "SLURM_JOB_ID" in env:
            # It was made for that job, and goes with it.
            self._env.pop("TMPDIR", None)
        self._env |= {"SLURM_TIME_FORMAT": "%s", REAL_ONLY_VARIABLE: ""}

    def run(self, command: str, *words: str, script: str = "") -> subprocess.CompletedProcess[str]:
        program = self._real(command)
        self._pace.wait_for_turn()
        try:
            done = subprocess.run(
                [program, *words],
                input=script,
                capture_output=True,
                text=True,
                errors="surrogateescape",
                env=self._env,
                cwd="/",
                timeout=_CALL_SECONDS,
                # Ctrl-C must not cut short the call that cancels the pilots.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{command} gave no answer in {_CALL_SECONDS}s") from None
        except OSError as error:
            raise SlurmError(f"{program}: {error.strerror}") from None
        if done.returncode:
            raise SlurmError(
                (done.stderr or done.stdout).strip() or f"{command} exited with {done.returncode}"
            )
        return done

    def show(self, *command: str) -> str:
        """Return what a command says of how the cluster is set up. It is asked only once."""
        if command not in self._shown:
            self._shown[command] = self.run(*command).stdout
        return self._shown[command]

    def check_present(self) -> None:
        try:
            for command in ("sbatch", "squeue", "scancel", "scontrol", "sinfo"):
                self._real(command)
        except SlurmError as error:
            raise InputError(
                f"{error}. Run this on a cluster's login node, where Slurm's commands are."
            ) from None

    def to_start(self, command: str) -> tuple[str, dict[str, str]]:
        """Return a command's program and its variables, for a caller that starts it itself."""
        return self._real(command), self._env

    def _real(self, command: str) -> str:
        for folder in os.get_exec_path(self._env):
            found = shutil.which(command, path=folder)
            # A site's own program may be one that can be run and not read.
            if found and not (os.access(found, os.R_OK) and is_shim(Path(found))):
                return str(Path(found).absolute())
        raise SlurmError(f"Slurm's own {command} is not on PATH")
