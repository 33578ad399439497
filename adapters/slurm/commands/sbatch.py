"""`sbatch`."""

import asyncio
import fcntl
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from mulligan.activities.node.dirs import mulligan_home
from mulligan.adapters.slurm.client_settings import adopt_settings_of_job
from mulligan.adapters.slurm.commands.connection import KEY_HINT, connect
from mulligan.adapters.slurm.commands.job_rows import Rows, until_listed
from mulligan.adapters.slurm.script.batch_script import PIPED, WRAPPED, BatchScript
from mulligan.adapters.slurm.script.option_table import SBATCH_FLAGS
from mulligan.adapters.slurm.script.placement import new_job_set
from mulligan.adapters.slurm.shims import POLICY_VARIABLE, START_WINDOW_VARIABLE
from mulligan.adapters.slurm.times import stamp
from mulligan.client import BlockingClient, Client, InputError, State, UnavailableError, seals_variables
from mulligan.engine.documents.python_job import Time, start_window_from
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.words import printable

_FIELD = re.compile(r"jobs\[0\]\.(after(Any|Failure|Each)?)?")


def main(words: list[str]) -> None:
    flags, others = SBATCH_FLAGS.of_command(words, anywhere=False)
    file, content = _script(dict(flags).get("wrap"), others)
    adopt_settings_of_job()
    script = BatchScript(file, content, os.environ, Path.cwd(), flags, others[1:])
    client = connect_to_submit()
    place(script, client)
    if "test-only" in script.options:
        _say_where_it_would_run(script)
        return
    job_id, job_set = submit(script, client, "sbatch")
    if "parsable" in script.options or "quiet" not in script.options:
        print(job_id if "parsable" in script.options else f"Submitted batch job {job_id}", flush=True)
    if "wait" in script.options:
        sys.exit(_exit_code(client, job_id, job_set))


def _start_window() -> dict[str, Time] | None:
    return start_window_from(START_WINDOW_VARIABLE, os.environ.get(START_WINDOW_VARIABLE) or None)


def connect_to_submit() -> BlockingClient:
    _start_window()
    client = connect()
    # Only a node with a key gives this variable, and such a node would refuse the new job.
    if "MULLIGAN_RESULT_KEY" in os.environ and not seals_variables():
        raise InputError(f"there is no key to sign the job with. {KEY_HINT}")
    return client


def place(script: BatchScript, client: BlockingClient) -> None:
    try:
        script.place(client.layout())
    except UnavailableError:
        if script.needs_layout:
            raise


def submit(script: BatchScript, client: BlockingClient, program: str) -> tuple[str, str]:
    """Submit a script that has been placed. Return the ids of its job and of its job set."""
    _warn(program, *script.take_warnings(), script.secrets_warning)
    job_set = new_job_set(script.placement.partition)
    with _one_at_a_time(script):
        try:
            asyncio.run(script.find_predecessors(Client(client.temporal)))
            policy = os.environ.get(POLICY_VARIABLE) or None
            job_id = client.submit(
                replace(script.job, job_set_id=job_set, retry_policy=policy, start_window=_start_window())
            )
        except InputError as error:
            raise InputError(
                _FIELD.sub(lambda field: "--dependency" if field[1] else "", str(error))
            ) from None
        # A client takes a job that `squeue` lacks to have ended.
        until_listed(lambda: client.list_jobs(job_set_id=job_set, limit=1, brief=True))
    return job_id, job_set


def _warn(program: str, *warnings: str | None) -> None:
    for warning in filter(None, warnings):
        print(printable(f"{program}: warning: {warning}"), file=sys.stderr)


@contextmanager
def _one_at_a_time(script: BatchScript) -> Iterator[None]:
    """Keep two singletons that are submitted at once from missing each other."""
    with ExitStack() as held:
        if script.is_singleton:
            mulligan_home().mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(held.enter_context((mulligan_home() / "singleton.lock").open("a")), fcntl.LOCK_EX)
        yield


def _say_where_it_would_run(script: BatchScript) -> None:
    placed, allocation = script.placement, script.placement.allocation
    if placed.lack or not placed.hosts:
        lack = placed.lack or "the pool has no node for it"
        raise InputError(f"Requested node configuration is not available: {lack}.")
    _warn("sbatch", *script.take_warnings())
    earliest = stamp(max(time.time(), script.begin.timestamp() if script.begin else 0))
    hosts = ",".join(placed.hosts[: allocation.nodes])
    using = f"{allocation.cpus * allocation.nodes:.0f} processors on nodes {hosts}"
    print(
        printable(f"sbatch: Job 0 to start at {earliest} using {using} in partition {placed.partition}"),
        file=sys.stderr,
    )


def _exit_code(client: BlockingClient, job_id: str, job_set: str) -> int:
    """Wait for the job. Return the highest code of its scripts, or 1 for one that did not end by itself."""
    has_succeeded = client.wait(job_id).state is State.SUCCEEDED
    until_listed(lambda: not client.list_jobs(job_set_id=job_set, unfinished=True, limit=1, brief=True))
    return 0 if has_succeeded else max(1, *(each.exit_status[0] for each in Rows(client).named([job_id])))


def _script(wrapped: str | None, others: list[str]) -> tuple[str, bytes]:
    if wrapped is not None:
        if others:
            raise InputError("--wrap: it does not go with a script. Quote the whole command.")
        return WRAPPED, os.fsencode(f"#!/bin/sh\n{wrapped}\n")
    with Path(others[0]).open("rb") if others else sys.stdin.buffer as stream:
        return others[0] if others else PIPED, stream.read(MOST_SPEC_BYTES + 1)
