"""`mulligan run`."""

import asyncio
import itertools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.tasks import background, for_each
from mulligan.activities.temporal import rpc
from mulligan.cli.args import input_files
from mulligan.cli.handlers.config import apply_and_tell
from mulligan.cli.job_reporter import JobReporter, conclude, to_own_streams, to_stderr
from mulligan.cli.render.progress import meter
from mulligan.cli.render.terminal import tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.connection import configured_server, connect_to, plain_errors
from mulligan.client.internal.jobs import JobClient
from mulligan.client.internal.leftovers import telling_leftovers
from mulligan.client.internal.pool import PoolClient
from mulligan.client.internal.submitter import Receipts, Submission, prepare, submit
from mulligan.engine.documents.bundle import Bundle, from_flags
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin, Problem
from mulligan.engine.words import count
from mulligan.worker.embedded.stack_client import AdmissionRequest, StackClient, stack_session


async def run(files: list[str], words: list[str], fields: dict[str, Any], pool: str, *, as_json: bool) -> int:
    on_fleet = configured_server() is not None
    bundle = _bundle(files, words, fields, on_fleet=on_fleet)
    if on_fleet:
        async with pool_named(pool) as client:
            return await _run(
                JobClient(client), bundle, prepare(pool, bundle.jobs), streams=not files, as_json=as_json
            )
    request = AdmissionRequest(
        command="run",
        pool=pool,
        nodes=tuple(bundle.nodes),
        inheritance=InheritedEnvironment.of_this_process(),
    )
    async with stack_session(mulligan_home(), request, tell) as stack_client:
        temporal = await connect_to({"target_host": stack_client.stack.address})
        submissions = prepare(pool, in_callers_directory(bundle), caller=stack_client.name)
        jobs = JobClient(PoolClient(temporal, pool))
        with plain_errors(temporal):
            async with background(stack_client.watch_stack()):
                status = await _run(
                    jobs, bundle, submissions, stack_client, streams=not files, as_json=as_json
                )
        stack_client.own_jobs([])
        return status


def in_callers_directory(bundle: Bundle) -> list[Written]:
    """A container has no such directory."""
    here = Path.cwd()
    return [
        (
            spec.but(caller_dir=str(here))
            if spec.image
            else spec.but(working_dir=str(here / (spec.working_dir or ""))),
            origin,
        )
        for spec, origin in bundle.jobs
    ]


async def submit_with_progress(
    pool: PoolClient, submissions: list[Submission], receipts: Receipts | None
) -> list[bool]:
    sent = itertools.count(1)
    with meter("submitted") as show:
        return await submit(pool, submissions, lambda: show(next(sent), len(submissions)), receipts)


def _bundle(files: list[str], words: list[str], fields: dict[str, Any], *, on_fleet: bool) -> Bundle:
    if files:
        if fields:
            raise InputError(
                "flags such as --memory are for a command after `--`. With -f, write them in the file."
            )
        bundle = input_files.read(files + words, jobs=True, config=True, nodes=not on_fleet)
        input_files.require_jobs(bundle, files + words)
        for spec, origin in bundle.jobs:
            if spec.schedule:
                message = "a schedule never ends, so `run` cannot wait for it. Use `mulligan submit`."
                raise InputError(origin.explain(Problem(("schedule",), message)))
        return bundle
    if not words:
        raise InputError("there is nothing to run. Give a command after `--`, or a file with -f.")
    return Bundle(jobs=[(from_flags(JobSpec, fields | {"command": words}), Origin(names_flags=True))])


async def _run(
    jobs: JobClient,
    bundle: Bundle,
    submissions: list[Submission],
    stack_client: StackClient | None = None,
    *,
    streams: bool,
    as_json: bool,
) -> int:
    config = await jobs.pool.config()
    bundle.check_jobs(input_files.check_config(bundle, config))
    await apply_and_tell(jobs.pool, bundle)
    ids = list(dict.fromkeys(each.id for each in submissions))
    reporter = JobReporter(jobs)
    # A job that its clientId had already made is another run's, and is not ours to cancel.
    others = {
        each.id
        for each in submissions
        if each.envelope.spec.client_id and await rpc.describe(jobs.pool.client, each.id)
    }
    own = [each for each in ids if each not in others]
    if stack_client:
        stack_client.own_jobs(own)
    try:
        # Only an outage on a fleet leaves jobs behind. Otherwise they are cancelled.
        with (
            nullcontext()
            if stack_client
            else telling_leftovers(jobs.pool, submissions, lambda _: None) as receipts
        ):
            await (submit if streams else submit_with_progress)(jobs.pool, submissions, receipts=receipts)
        if streams:
            records = [await reporter.one(ids[0], to_stderr if as_json else to_own_streams)]
        else:
            records = await reporter.all(ids, with_indices=as_json)
    except (asyncio.CancelledError, BrokenPipeError):
        # The next stack cancels the jobs that a dead one was running for us.
        if not stack_client or stack_client.is_stack_running:
            await _cancel(jobs, own)
        raise
    status = await conclude(jobs, records, as_json=as_json)
    if status and streams and isinstance(record := records[0], JobRecord) and record.attempts:
        return record.attempts[-1].exit_code or 1
    return status


async def _cancel(jobs: JobClient, ids: list[str]) -> None:
    stopping = [job for job, was_open in zip(ids, await jobs.cancel(ids), strict=True) if was_open]
    if stopping:
        tell(f"Cancelling {count(len(stopping), 'job')}. Press Ctrl-C again to leave without waiting.")
        await for_each(stopping, jobs.wait)
