"""The job of `salloc`, or of `srun` outside a job. Its command runs on this process's streams."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mulligan.adapters.slurm.client_settings import adopt_settings_of_job
from mulligan.adapters.slurm.commands.sbatch import connect_to_submit, place, submit
from mulligan.adapters.slurm.script.batch_script import WRAPPED, BatchScript
from mulligan.client import InputError

# `mulligan shell --attend` lets them through again, once it can cancel the job.
_HELD_BACK = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LACKING = {
    "immediate": "the job waits until it fits. Ctrl-C cancels it.",
    "no-shell": "a job ends with its command. Submit `sleep infinity` with sbatch, and use `srun --jobid`.",
}


def run_interactive(
    program: str, flags: Sequence[tuple[str, str]], name: str, command: list[str]
) -> NoReturn:
    """Submit the job, and become the command that attends it. `program` is `salloc` or `srun`."""
    for flag, _ in flags:
        if flag in _LACKING:
            raise InputError(f"--{flag}: Mulligan lacks this option of Slurm: {_LACKING[flag]}")
    adopt_settings_of_job()
    text = os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n")
    script = BatchScript(WRAPPED, text, os.environ, Path.cwd(), flags, command, interactive=(program, name))
    client = connect_to_submit()
    place(script, client)
    received: list[int] = []
    for number in _HELD_BACK:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: received.append(number))
    job, _ = submit(script, client, program)
    signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_BACK)
    if received:
        client.cancel(job)
        sys.exit(128 + received[0])
    if program == "salloc" and "quiet" not in script.options:
        print(f"salloc: Pending job allocation {job}", file=sys.stderr)
    become_mulligan("shell", "--attend", job)


def become_mulligan(*words: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-I", "-m", "mulligan.cli", *words])
