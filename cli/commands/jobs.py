"""The flags and help of the commands that act on jobs and read them."""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import Files, InQueue, JobId, JobIds, JobSet, Json, Limit, MoreFiles, Pool
from mulligan.engine.job.state import State
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("submit"))
def submit(
    more: MoreFiles = None, files: Files = None, pool: Pool = DEFAULT_POOL, as_json: Json = False
) -> None:
    """Submit the jobs in files, and print their ids."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.submit((files or []) + (more or []), pool, as_json=as_json))


@app.command(epilog=examples("wait"))
def wait(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Wait for jobs to end. Exits with 0 if all succeeded, and 1 if not."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.wait(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("cancel"))
def cancel(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Cancel jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.cancel(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("reprioritize"))
def reprioritize(
    priority: Annotated[str, Option(metavar="N", help="The new priority. Lower runs first.")],
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Change the priority of jobs, arrays or a job set."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import jobs

    targets = jobs.Targets(ids or [], job_set, queue)
    session.execute(jobs.reprioritize(targets, flags.priority(priority), pool, as_json=as_json))


@app.command(epilog=examples("retry"))
def retry(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Run failed jobs again, with a fresh budget and the size that they had grown to."""
    from mulligan.cli import session
    from mulligan.cli.handlers import jobs

    session.execute(jobs.retry(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("ls"))
def ls(
    job_set: JobSet = None,
    queue: InQueue = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only jobs of this name.")] = None,
    state: Annotated[State | None, Option(case_sensitive=False, help="Only jobs in this state.")] = None,
    limit: Limit = 100,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """List jobs: the unfinished first, then the latest."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    selection = inspection.Selection(queue, job_set, name, state)
    session.execute(inspection.ls(selection, limit, pool, as_json=as_json))


@app.command(epilog=examples("show"))
def show(job: JobId, pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """Show a job and each of its attempts."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    session.execute(inspection.show(job, pool, as_json=as_json))


@app.command(epilog=examples("logs"))
def logs(
    job: JobId,
    attempt: Annotated[
        int | None, Option(min=1, metavar="N", help="This attempt. Default: the latest.")
    ] = None,
    rank: Annotated[int, Option(min=0, metavar="N", help="This replica of a gang.")] = 0,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on until the job, or the given attempt, ends.")
    ] = False,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Print an attempt's output."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    session.execute(inspection.logs(job, attempt, rank, pool, follow=follow, as_json=as_json))


@app.command(epilog=examples("why"))
def why(job: JobId, pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """Say why a job is waiting."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    session.execute(inspection.why(job, pool, as_json=as_json))
