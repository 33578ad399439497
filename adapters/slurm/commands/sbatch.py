"""`sbatch`."""

import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mulligan.adapters.slurm.script.batch_script import BatchScript
from mulligan.adapters.slurm.script.option_table import SBATCH_FLAGS
from mulligan.adapters.slurm.script.placement import new_job_set
from mulligan.adapters.slurm.shims import POLICY_VARIABLE, START_WINDOW_VARIABLE
from mulligan.client import BlockingClient, InputError, UnavailableError
from mulligan.engine.documents.python_job import start_window_from
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.words import printable

_LISTING_SECONDS = 10


def main(words: list[str]) -> None:
    flags, others = SBATCH_FLAGS.read(words)
    file, content = _script(dict(flags).get("wrap"), others)
    script = BatchScript(file, content, os.environ, Path.cwd(), flags, others[1:])
    window = start_window_from(START_WINDOW_VARIABLE, os.environ.get(START_WINDOW_VARIABLE) or None)
    client = BlockingClient.connect()
    try:
        script.place(client.layout())
    except UnavailableError:
        if script.needs_layout:
            raise
    for warning in filter(None, (*script.take_warnings(), script.secrets_warning)):
        print(printable(f"sbatch: warning: {warning}"), file=sys.stderr)
    job_set, policy = script.job.job_set_id or new_job_set(), os.environ.get(POLICY_VARIABLE) or None
    try:
        job_id = client.submit(
            replace(script.job, job_set_id=job_set, retry_policy=policy, start_window=window)
        )
    except InputError as error:
        raise InputError(
            re.sub(r"jobs\[0\]\.(after(Any)?)?", lambda field: "--dependency" if field[1] else "", str(error))
        ) from None
    _until_listed(client, job_set)
    print(job_id if "parsable" in script.options else f"Submitted batch job {job_id}")


def _until_listed(client: BlockingClient, job_set: str) -> None:
    """Wait until the job is listed, since a client takes one that `squeue` lacks to have ended."""
    give_up = time.monotonic() + _LISTING_SECONDS
    with suppress(UnavailableError):
        while not client.list_jobs(job_set_id=job_set, limit=1, brief=True) and time.monotonic() < give_up:
            time.sleep(0.1)


def _script(wrapped: str | None, others: list[str]) -> tuple[str, bytes]:
    if wrapped is not None:
        if others:
            raise InputError("--wrap: it does not go with a script. Quote the whole command.")
        return "wrap", os.fsencode(f"#!/bin/sh\n{wrapped}\n")
    with Path(others[0]).open("rb") if others else sys.stdin.buffer as stream:
        return others[0] if others else "sbatch", stream.read(MOST_SPEC_BYTES + 1)
