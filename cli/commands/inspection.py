"""The flags and help of the commands that show jobs, their logs and their results."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    JobArgument,
    JobArguments,
    JobSetFlag,
    JsonFlag,
    LimitFlag,
    PoolFlag,
    QueueFlag,
)
from mulligan.engine.job.state import State
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("ls"))
def ls(
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only jobs of this name.")] = None,
    state: Annotated[State | None, Option(case_sensitive=False, help="Only jobs in this state.")] = None,
    mine: Annotated[bool, Option("--mine", help="Only your own jobs.")] = False,
    user: Annotated[str | None, Option(metavar="NAME", help="Only this person's jobs.")] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="Only jobs with an attempt there.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME|DATE", help="Only jobs submitted since, as 2h.")
    ] = None,
    limit: LimitFlag = 100,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """List jobs: the unfinished first, then the latest."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import listing
    from mulligan.client.internal.jobs.job_search import Selection
    from mulligan.client.internal.jobs.owners import this_person
    from mulligan.engine.job.people import user_of

    if mine:
        flags.refuse("does not go with --mine", user=user)
    selection = Selection(
        queue,
        job_set,
        name,
        state,
        user=user_of(this_person()) if mine else user,
        submitted_since=None if since is None else flags.since(since),
    )
    session.execute(listing.ls(selection, node, limit, pool, as_json=as_json))


@app.command(epilog=examples("show"))
def show(job: JobArgument, pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """Show a job and each of its attempts."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    session.execute(inspection.show(job, pool, as_json=as_json))


@app.command(epilog=examples("why"))
def why(job: JobArgument, pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """Say why a job is waiting."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inspection

    session.execute(inspection.why(job, pool, as_json=as_json))


@app.command(epilog=examples("logs"))
def logs(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    attempt: Annotated[
        int | None, Option(min=1, metavar="N", help="This attempt. Default: the latest.")
    ] = None,
    rank: Annotated[int, Option(min=0, metavar="N", help="This replica of a gang.")] = 0,
    failed: Annotated[bool, Option("--failed", help="Only the jobs that have failed.")] = False,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on until the jobs, or the given attempt, end.")
    ] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Print the output of a job, an array or a job set."""
    from mulligan.cli import session
    from mulligan.cli.handlers import logs
    from mulligan.client.internal.jobs.targets import Targets

    choice = logs.LogChoice(attempt, rank, only_failed=failed, follows=follow)
    session.execute(logs.logs(Targets(ids or [], job_set, queue), choice, pool, as_json=as_json))


@app.command(epilog=examples("results"))
def results(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    sort: Annotated[
        str | None,
        Option(metavar="FIELD", help="A parameter or a result's key. -FIELD puts the largest first."),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Print jobs' parameters beside their results. It does not wait."""
    from mulligan.cli import session
    from mulligan.cli.handlers import results
    from mulligan.client.internal.jobs.targets import Targets

    targets = Targets(ids or [], job_set, queue)
    session.execute(results.results(targets, sort, pool, as_csv=as_csv, as_json=as_json))


@app.command(epilog=examples("fetch"))
def fetch(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    to: Annotated[Path, Option(metavar="DIR", help="Where to make a folder for each job.")] = Path(),
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Get the files that ended jobs kept as their outputs."""
    from mulligan.cli import session
    from mulligan.cli.handlers import results
    from mulligan.client.internal.jobs.targets import Targets

    session.execute(results.fetch(Targets(ids or [], job_set, queue), to, pool, as_json=as_json))
