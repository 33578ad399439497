"""The flags and help of the commands that submit, wait for and change jobs."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.job_flags import with_job_flags
from mulligan.cli.args.options import (
    FilesFlag,
    ForceFlag,
    JobArguments,
    JobSetFlag,
    JsonFlag,
    MemoryFlag,
    PoolFlag,
    QueueFlag,
    StdinFlag,
    TimeLimitFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("submit"))
@with_job_flags
def submit(
    *,
    words: Annotated[
        list[str] | None, Argument(metavar="[FILE... | -- COMMAND...]", show_default=False)
    ] = None,
    files: FilesFlag = None,
    fields: dict[str, Any],
    job_set: Annotated[str | None, Option("--set", metavar="ID", help="The job set to put them in.")] = None,
    after: Annotated[
        list[str] | None, Option(metavar="JOB", help="Start once this job has succeeded.")
    ] = None,
    secrets: Annotated[
        list[str] | None,
        Option("--secret", metavar="VARIABLE[=NAME]", help="A variable from a node's secret."),
    ] = None,
    schedule: Annotated[
        str | None, Option(metavar="CRON", help="Run it on this schedule, such as @daily.")
    ] = None,
    is_dry_run: Annotated[
        bool, Option("--dry-run", help="Check it all and list the jobs, but submit none.")
    ] = False,
    reads_stdin: StdinFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Submit a command, files of jobs or Slurm scripts, and print their ids."""
    from mulligan.cli import session
    from mulligan.cli.args.set_flags import SetFlags
    from mulligan.cli.handlers import submit as handler

    words, for_all = words or [], SetFlags.parse(job_set, after or [], secrets or [], schedule)
    # The parser drops `--`.
    follow_dashes = sys.argv[-len(words) - 1 :] == ["--", *words]
    bundle = handler.to_submit(
        files or [], words, fields, follow_dashes=follow_dashes, reads_stdin=reads_stdin
    )
    session.execute(
        handler.submit(bundle, for_all, pool, as_json=as_json, reads_stdin=reads_stdin, is_dry_run=is_dry_run)
    )


@app.command(epilog=examples("wait"))
def wait(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Wait for jobs to end. Exits with 0 if all succeeded, and 1 if not."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs
    from mulligan.client.internal.jobs.targets import Targets

    session.execute(jobs.wait(Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("cancel"))
def cancel(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Cancel jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs
    from mulligan.client.internal.jobs.targets import Targets

    session.execute(jobs.cancel(Targets(ids or [], job_set, queue, force), pool, as_json=as_json))


@app.command(epilog=examples("reprioritize"))
def reprioritize(
    priority: Annotated[str, Option(metavar="N", help="The new priority. Lower runs first.")],
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Change the priority of jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import jobs
    from mulligan.client.internal.jobs.targets import Targets

    targets = Targets(ids or [], job_set, queue, force)
    session.execute(jobs.reprioritize(targets, flags.priority(priority), pool, as_json=as_json))


@app.command(epilog=examples("extend"))
def extend(
    time_limit: Annotated[str, Option(metavar="TIME", help="The new limit, from each attempt's start.")],
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Change the time limit of jobs, arrays or a job set, even as they run."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs
    from mulligan.client.internal.jobs.targets import Targets

    targets = Targets(ids or [], job_set, queue, force)
    session.execute(jobs.extend(targets, time_limit, pool, as_json=as_json))


@app.command(epilog=examples("requeue"))
def requeue(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Stop running jobs, and let them wait their turn again. It costs no retry."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs
    from mulligan.client.internal.jobs.targets import Targets

    session.execute(jobs.requeue(Targets(ids or [], job_set, queue, force), pool, as_json=as_json))


@app.command(epilog=examples("failures"))
def failures(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    since: Annotated[
        str | None, Option(metavar="TIME|DATE", help="Only those that failed since. With no jobs named, 24h.")
    ] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Group the failed jobs by cause, each group with the command that reruns it."""
    from mulligan.cli import session
    from mulligan.cli.handlers import failures
    from mulligan.client.internal.jobs.targets import Targets

    if ids or (job_set and not since):
        session.execute(failures.failures(Targets(ids or [], job_set, queue), since, pool, as_json=as_json))
    session.execute(failures.recent_failures(job_set, queue, since or "24h", pool, as_json=as_json))


@app.command(epilog=examples("retry"))
def retry(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    memory: MemoryFlag = None,
    time_limit: TimeLimitFlag = None,
    category: Annotated[
        str | None, Option(metavar="NAME", help="Only jobs that failed in this category.")
    ] = None,
    like: Annotated[str | None, Option(metavar="JOB", help="Only jobs that failed as this one did.")] = None,
    same_inputs: Annotated[
        bool, Option("--same-inputs", help="Keep the inputs that were sent, not the files as they are now.")
    ] = False,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run failed jobs again, and then the jobs that their failure cancelled."""
    from mulligan.cli import session
    from mulligan.cli.handlers import failures
    from mulligan.client.internal.jobs.manual_retry import overrides_from
    from mulligan.client.internal.jobs.targets import Targets
    from mulligan.engine.spec.source import Origin

    targets, overrides = (
        Targets(ids or [], job_set, queue, force),
        overrides_from(memory, time_limit, Origin(names_flags=True)),
    )
    session.execute(
        failures.retry(targets, overrides, category, like, pool, as_json=as_json, same_inputs=same_inputs)
    )
