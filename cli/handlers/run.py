"""`mulligan run`."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mulligan.activities.current_folder import current_folder
from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.options import Secret
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.tasks import background
from mulligan.activities.temporal import rpc
from mulligan.adapters.environment import exported
from mulligan.cli.args import command_job, input_files
from mulligan.cli.args.webhook_flags import warn_of_missing_urls
from mulligan.cli.downloads import (
    download,
    fetch_in_place,
    into_own_folders,
    raise_if_lost,
    tell_what_was_not_kept,
    with_indices,
)
from mulligan.cli.handlers.config import apply_and_tell
from mulligan.cli.handlers.interactive import as_interactive, attend
from mulligan.cli.job_output import JobOutput
from mulligan.cli.job_reporter import JobReporter, conclude, to_own_streams, to_stderr
from mulligan.cli.pool_files import accept_for_pool
from mulligan.cli.redirects import stdout_kind
from mulligan.cli.render.terminal import READER_LEFT, tell, warn
from mulligan.cli.scripts import gather_with_scripts, place_scripts
from mulligan.cli.session import pool_named
from mulligan.cli.standard_input import ONLY_FOR_COMMANDS, attach_stdin, mention_unread_input
from mulligan.cli.submission import prepare_with_progress, send_with_progress
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import read_unexpired
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import configured_server, connect_to, plain_errors
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.pool_defaults import GPU_MASK
from mulligan.engine.errors import UNAVAILABLE, InputError, MulliganError, UnavailableError, UnknownJobError
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.reports.job_text import describe_growers, describe_savings
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import GROUP_LABEL, Runtime
from mulligan.engine.spec.output_patterns import shared_folder_of
from mulligan.engine.spec.quantities import GPU
from mulligan.engine.spec.source import Problem
from mulligan.engine.words import count
from mulligan.worker.embedded.home_claim import HomeInUseError
from mulligan.worker.embedded.launcher import Launcher
from mulligan.worker.embedded.stack_client import AdmissionRequest, StackClient, stack_session
from mulligan.worker.embedded.up_clients import has_up, is_listening, present_groups
from mulligan.worker.host import warnings_about
from mulligan.worker.pilots.groups import learn_groups

_SAMPLED_FOR_SAVINGS, _SAMPLED_FOR_GROWTH = 500, 25
_LAST_WRITES_SECONDS = 5.0
_Interruption = asyncio.CancelledError | OSError


class StreamFlags(NamedTuple):
    as_json: bool
    is_live: bool
    reads_stdin: bool
    is_interactive: bool


async def run(
    files: list[str],
    words: list[str],
    fields: dict[str, Any],
    pool: str,
    webhooks: dict[str, Secret],
    flags: StreamFlags,
    slurm: str | None,
    launcher: Launcher,
) -> int:
    if files and flags.reads_stdin:
        raise InputError(ONLY_FOR_COMMANDS)
    if flags.is_interactive:
        others = {
            "--file": files,
            "--json": flags.as_json,
            "--live": flags.is_live,
            "--stdin": flags.reads_stdin,
        }
        words, fields = as_interactive(words, fields, others)
    on_fleet = configured_server() is not None
    bundle = await _bundle(files, words, fields, pool, on_fleet=on_fleet)
    streams = not (files or bundle.jobs[0][0].array)
    if flags.is_live and not streams:
        raise InputError("--live: this is for one command after `--`. For many jobs, use `mulligan logs -f`.")
    if on_fleet and webhooks:
        raise InputError(
            "--webhook: in a fleet, the control worker has the URL. Give it to `mulligan worker`."
        )
    if on_fleet and slurm is not None:
        raise InputError(
            "--slurm: in a fleet, the control worker starts the pilots. Give it to `mulligan worker`."
        )
    if on_fleet:
        async with pool_named(pool) as client:
            return await _run(JobClient(client), bundle, flags, streams=streams)
    groups, stack = input_files.groups_in(bundle, slurm), StackFiles(mulligan_home())
    if groups and not bundle.nodes and len(groups) == 1:
        # Another command may have this machine as a node, and it is a login node.
        wanted = {GROUP_LABEL: groups[0].name}
        bundle.jobs[:] = [
            (spec.but(node_selector=wanted | spec.node_selector), origin) for spec, origin in bundle.jobs
        ]
    if (host := stack.other_host()) and stack.read_entrance():
        launcher.dismiss()
        async with pool_named(pool) as client:
            if bundle.nodes or webhooks or groups:
                raise HomeInUseError(stack, host)
            return await _run(JobClient(client), bundle, flags, streams=streams, starts_here=True)
    for warning in warnings_about(*bundle.nodes):
        warn(warning)
    inherited = InheritedEnvironment.of_this_process()
    request = AdmissionRequest(
        command="run",
        pool=pool,
        nodes=tuple(bundle.nodes),
        groups=await learn_groups(groups, inherited, present_groups(stack)),
        inheritance=inherited,
        webhooks=webhooks,
    )
    async with stack_session(mulligan_home(), request, launcher, tell) as stack_client:
        temporal = await connect_to({"target_host": stack_client.stack.address})
        jobs = JobClient(PoolClient(temporal, pool))
        with plain_errors(temporal):
            async with background(stack_client.watch_stack()):
                status = await _run(jobs, bundle, flags, stack_client, streams=streams, starts_here=True)
        stack_client.own_jobs([])
        return status


async def _bundle(
    files: list[str], words: list[str], fields: dict[str, Any], pool: str, *, on_fleet: bool
) -> Bundle:
    if files:
        command_job.refuse_command(words)
        bundle = gather_with_scripts(files + words, fields)
        for spec, origin in bundle.jobs:
            if spec.schedule or spec.is_in_scheduled_set:
                message = "a schedule never ends, so `run` cannot wait for it. Use `mulligan submit`."
                bundle.errors.add(
                    origin if spec.schedule else origin.document or origin, Problem(("schedule",), message)
                )
        await accept_for_pool(bundle, pool, jobs=True, config=True, nodes=not on_fleet)
        input_files.require_jobs(bundle, files + words)
        return bundle
    if not (words or "image" in fields):
        raise InputError("there is nothing to run. Give a command after `--`, or a file with -f.")
    return command_job.bundle_of(words, fields)


def _with_own_variables(spec: JobSpec) -> JobSpec:
    """Send this command's variables with a job, since another machine cannot ask the stack for them."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in (*spec.matrix, *spec.secrets)
    }
    if spec.needs_runtime is Runtime.POD:
        return spec
    env = exported(inherited, spec.env, is_sealed=True).variables
    return spec.but(env=env, inherited=tuple(name for name in env if name not in spec.env))


async def _run(
    jobs: JobClient,
    bundle: Bundle,
    flags: StreamFlags,
    stack_client: StackClient | None = None,
    *,
    streams: bool,
    starts_here: bool = False,
) -> int:
    await place_scripts(bundle, jobs.pool)
    bundle.note_broken_references(current := await jobs.pool.config(), applies=True, submits=True)
    config = input_files.check_config(bundle, current)
    if (
        stack_client
        and os.environ.get(GPU_MASK)
        and not any(GPU in spec.resources for spec, _ in bundle.jobs)
    ):
        warn(f"{GPU_MASK} is set, but a job sees only the GPUs that it asks for, as with --gpu.")
    if stack_client:
        warn_of_missing_urls(jobs.pool.name, (config.webhook_of(spec.queue)[0] for spec, _ in bundle.jobs))
    stack = StackFiles(mulligan_home())
    if starts_here:
        may_leave = not stack_client or is_listening(stack) or present_groups(stack)
        # A cached job's variables are part of its work, so a later `retry` must have them too.
        bundle.jobs[:] = [
            (_with_own_variables(spec) if may_leave or spec.cache else spec, origin)
            for spec, origin in bundle.jobs
        ]
    caller = stack_client.name if stack_client else None
    submitter = Submitter(jobs.pool, warn, starts_here, caller)
    if flags.reads_stdin:
        await attach_stdin(bundle, jobs.pool, config)
    is_input_settled = flags.reads_stdin or flags.is_interactive or mention_unread_input()
    output = None
    if streams and not (flags.as_json or flags.is_interactive) and stdout_kind() != "nothing":
        output = JobOutput(jobs, is_live=flags.is_live)
        bundle.jobs[:] = [(spec.but(keeps_stdout=True), origin) for spec, origin in bundle.jobs]
    began_at = time.time()
    submissions = await prepare_with_progress(submitter, bundle, config)
    await apply_and_tell(jobs.pool, bundle)
    ids = list(dict.fromkeys(each.id for each in submissions))
    reporter = JobReporter(jobs, has_submitted=True)
    # A job that its clientId had already made is another run's, and is not ours to cancel.
    others = {
        each.id
        for each in submissions
        if each.envelope.spec.client_id and await rpc.describe(jobs.pool.client, each.id)
    }
    own = [each for each in ids if each not in others]
    if stack_client:
        stack_client.own_jobs(own)
    own_status = 0
    try:
        # An interruption leaves nothing to tell of, since the jobs are then cancelled.
        await send_with_progress(submitter, submissions, lambda _: None)
        if flags.is_interactive:
            record, own_status = await attend(jobs, ids[0])
            records = [record]
        elif streams:
            copy_log = partial(reporter.copy_log, sink=to_stderr if flags.as_json else to_own_streams)
            records = [await reporter.one(ids[0], output.follow if output else copy_log)]
        else:
            records = await reporter.all(ids)
    except (asyncio.CancelledError, OSError) as error:
        # The next stack cancels the jobs that a dead one was running for us.
        if not stack_client or stack_client.is_stack_running:
            error = await _cancel_after(error, jobs, own)
            if output:
                await _settle_output(output, jobs, ids[0], error)
        if isinstance(error, BrokenPipeError):
            return READER_LEFT
        raise error
    if not is_input_settled:
        # A slow writer had nothing ready at the start.
        mention_unread_input()
    delivery_status = await _deliver(output, records[0]) if output else 0
    status = await conclude(jobs, records, as_json=flags.as_json, groups=not streams)
    named = {(spec.queue, spec.retry_policy) for spec, _ in bundle.jobs}
    policies = [policy for each in named for policy in config.policies_of(*each)]
    if any(policy.grow_in_place for policy in policies):
        is_elastic = any(policy.elastic_memory for policy in policies)
        await _tell_of_memory(jobs, records, _SAMPLED_FOR_SAVINGS if is_elastic else _SAMPLED_FOR_GROWTH)
    if status and stack_client and not streams and not has_up(stack, jobs.pool.name):
        tell("The stack stops with this command. Start it with `mulligan up --detach` before you retry.")
    if flags.is_interactive:
        status = own_status
    elif status and streams and isinstance(record := records[0], JobRecord) and record.attempts:
        status = record.attempts[-1].exit_code or 1
    try:
        if not streams and any(spec.outputs for spec, _ in bundle.jobs):
            members = await with_indices(jobs, records)
            # The jobs that are not of an array have told theirs.
            tell_what_was_not_kept([each for each in members if each.id not in ids])
            raise_if_lost(await download(jobs, into_own_folders(members, current_folder()), current_folder()))
        elif streams and not (
            (starts_here or config.settings.shared_filesystem)
            and _ran_in_place(records[0], submissions[0].envelope.spec)
        ):
            await fetch_in_place(jobs, records[0], submissions[0].envelope.spec, began_at)
    except MulliganError as error:
        # The jobs have run, so this is never bad input. A job's own failure is the greater news.
        message = f"{error}\nNot all outputs were fetched. `mulligan fetch` tries again."
        if not status:
            raise UnavailableError(message) from None
        tell(message)
    return status or delivery_status


async def _deliver(output: JobOutput, record: Record) -> int:
    """Write the rest of a job's standard output, and return the exit status that this earns."""
    try:
        problem = await output.finish(record)
    except BrokenPipeError:
        return READER_LEFT
    if problem:
        tell(f"Standard output is not whole: {problem}")
    return UNAVAILABLE if problem else 0


async def _tell_of_memory(jobs: JobClient, records: list[Record], sampled: int) -> None:
    """Say what elastic memory saved and how many jobs grew, going by an even sample of a large array."""
    sample = [
        each.job_id(position)
        for each in records
        if isinstance(each, ArrayRecord)
        for position in range(0, each.started, each.started // sampled | 1)
    ]
    is_sample = len(sample) < sum(each.started for each in records if isinstance(each, ArrayRecord))
    seen = [*records, *await read_unexpired(sample, jobs.record)]
    # A job that is alone has told of its own growth.
    growers = describe_growers(seen, is_sample=is_sample) if len(seen) > 1 else None
    if text := " ".join(filter(None, (describe_savings(seen), growers))):
        tell(text)


def _ran_in_place(record: Record, spec: JobSpec) -> bool:
    """Whether a job worked in the user's own folder, on a node that has it."""
    return bool(shared_folder_of(spec)) and not any(each.runtime == "pod" for each in record.attempts[-1:])


async def _cancel(jobs: JobClient, ids: list[str]) -> None:
    """Cancel the jobs, and wait for those that were open."""
    stopping = [job for job, was_open in zip(ids, await jobs.cancel(ids), strict=True) if was_open]
    if stopping:
        tell(f"Cancelling {count(len(stopping), 'job')}. Press Ctrl-C again to leave without waiting.")
    await Watcher(jobs, warn).wait_many(stopping)


async def _cancel_after(error: _Interruption, jobs: JobClient, ids: list[str]) -> _Interruption:
    """Cancel the jobs, and return what interrupted the run: the error, or the signal that came with it."""
    try:
        await _cancel(jobs, ids)
    except asyncio.CancelledError as hang_up:
        if not isinstance(error, OSError):
            raise
        # A terminal that closes may fail a write before its SIGHUP comes, which is no second Ctrl-C.
        await _cancel(jobs, ids)
        return hang_up
    return error


async def _settle_output(output: JobOutput, jobs: JobClient, job: str, error: _Interruption) -> None:
    """Write what an interrupted run held, unless writing it is what failed, and free its room."""
    try:
        record = await jobs.record(job)
    except UnknownJobError:
        # The interruption came before the job was sent.
        return
    if not record.state.is_final:
        return
    if isinstance(error, asyncio.CancelledError) or output.stderr_error:
        # A command that is interrupted by hand has still printed what it printed.
        with suppress(TimeoutError, OSError):
            await asyncio.wait_for(_deliver(output, record), _LAST_WRITES_SECONDS)
    await output.discard(record)
