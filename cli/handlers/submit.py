"""`mulligan submit`."""

from typing import Any

from temporalio.service import RPCError

from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.cli.args import command_job, input_files
from mulligan.cli.args.set_flags import SetFlags
from mulligan.cli.job_reporter import MOST_NARRATED
from mulligan.cli.pool_files import accept_for_pool
from mulligan.cli.render.dry_run import print_plan
from mulligan.cli.render.terminal import print_json, say, tell, warn
from mulligan.cli.scripts import gather_with_scripts, place_scripts
from mulligan.cli.session import pool_named
from mulligan.cli.standard_input import ONLY_FOR_COMMANDS, attach_stdin, mention_unread_input
from mulligan.cli.submission import prepare_with_progress, send_with_progress
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import configured_server
from mulligan.client.internal.submit.submission import Submission
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.errors import InputError
from mulligan.engine.words import count


def to_submit(
    files: list[str],
    words: list[str],
    fields: dict[str, Any],
    *,
    follow_dashes: bool,
    reads_stdin: bool = False,
) -> Bundle:
    if not (files or words):
        if "image" in fields:
            return command_job.bundle_of([], fields)
        raise InputError("there is nothing to submit. Give a command after `--`, a file of jobs or a script.")
    if follow_dashes and not files and not command_job.are_files(words):
        return command_job.bundle_of(words, fields)
    if reads_stdin:
        raise InputError(ONLY_FOR_COMMANDS)
    if follow_dashes and files:
        command_job.refuse_command(words)
    if not (bundle := gather_with_scripts(files + words, fields)).jobs:
        bundle.raise_errors()
        input_files.require_jobs(input_files.accept(bundle, jobs=True), files + words)
    return bundle


async def submit(
    bundle: Bundle, for_all: SetFlags, pool: str, *, as_json: bool, reads_stdin: bool, is_dry_run: bool
) -> None:
    bundle = Bundle(jobs=(await accept_for_pool(bundle, pool, jobs=True)).jobs)
    async with pool_named(pool) as client:
        await place_scripts(bundle, client)
        for_all.apply_to(bundle)
        submitter = Submitter(client, warn, starts_here=not configured_server(), is_dry_run=is_dry_run)
        if is_dry_run:
            print_plan(await submitter.rehearse(bundle), as_json=as_json)
            return
        if reads_stdin:
            await attach_stdin(bundle, client, await client.config())
        elif not any(origin.file for _, origin in bundle.jobs):
            mention_unread_input()
        submissions = await prepare_with_progress(submitter, bundle)
        created = await send_with_progress(submitter, submissions, tell)
        sent, ids = (
            list(zip(submissions, created, strict=True)),
            [each.id for each in submissions if not each.schedule],
        )
        try:
            # The jobs are live, so their ids are printed whatever happens from here on.
            with logging_failures("The jobs were submitted, but could not be looked up", RPCError):
                sent = await for_each(sent, lambda each: _as_stored(client, *each))
                await JobClient(client).search.until_listed(ids)
                if not await client.has_worker():
                    warn(
                        f"pool {pool} has no control worker, "
                        f"so the jobs will wait for `mulligan worker --pool {pool}`."
                    )
        finally:
            if as_json:
                jobs, schedules = (
                    [_entry(*each) for each in sent if bool(each[0].schedule) is kind]
                    for kind in (False, True)
                )
                print_json({"jobs": jobs, "schedules": schedules})
            elif ids:
                say("\n".join(ids))
            _tell_of(sent)


async def _as_stored(pool: PoolClient, submission: Submission, is_new: bool) -> tuple[Submission, bool]:
    """Return a submission as stored: a job that its clientId had already made keeps its name and job set."""
    if is_new or submission.schedule:
        return submission, is_new
    return submission._replace(envelope=await envelope_of(pool.client, submission.id)), False


def _entry(submission: Submission, is_new: bool) -> dict[str, object]:
    spec = submission.envelope.spec
    return {
        "id": submission.public_id,
        "name": spec.name,
        "queue": spec.queue,
        "jobSetId": spec.job_set_id,
        "created": is_new,
    }


def _tell_of(sent: list[tuple[Submission, bool]]) -> None:
    new = [str(each.envelope.spec.job_set_id) for each, is_new in sent if is_new and not each.schedule]
    if new:
        tell(f"Submitted {count(len(new), 'job')} in job set {', '.join(dict.fromkeys(new))}.")
    if cached := sum(len(each.envelope.cached) for each, is_new in sent if is_new):
        tell(f"Found the work of {count(cached, 'job')} in the cache.")
    if known := [each for each, is_new in sent if not (is_new or each.schedule)]:
        sets = ", ".join(dict.fromkeys(str(each.envelope.spec.job_set_id) for each in known))
        tell(
            f"{count(len(known), 'job')} had been submitted before, with the same clientId, "
            f"in job set {sets}."
        )
    if len(known) <= MOST_NARRATED:
        for each in known:
            spec = each.envelope.spec
            tell(f"{each.id} is {spec.name}, in queue {spec.queue} and job set {spec.job_set_id}.")
    for each, is_new in sent:
        if each.schedule:
            tell(f"{'Made' if is_new else 'Replaced'} schedule {each.envelope.spec.name}: {each.schedule}.")
