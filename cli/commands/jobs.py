"""The flags and help of `submit`, `wait`, `cancel`, `reprioritize` and `retry`."""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    FileArguments,
    FilesFlag,
    JobArguments,
    JobSetFlag,
    JsonFlag,
    PoolFlag,
    QueueFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("submit"))
def submit(
    more: FileArguments = None,
    files: FilesFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Submit the jobs in files, and print their ids."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.submit((files or []) + (more or []), pool, as_json=as_json))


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

    session.execute(jobs.wait(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("cancel"))
def cancel(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Cancel jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.cancel(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("reprioritize"))
def reprioritize(
    priority: Annotated[str, Option(metavar="N", help="The new priority. Lower runs first.")],
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Change the priority of jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import jobs

    targets = jobs.Targets(ids or [], job_set, queue)
    session.execute(jobs.reprioritize(targets, flags.priority(priority), pool, as_json=as_json))


@app.command(epilog=examples("retry"))
def retry(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run failed jobs again, with a fresh budget and the size that they had grown to."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.retry(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))
