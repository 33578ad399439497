"""The flags and help of `logs`."""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JobArguments, JobSetFlag, JsonFlag, PoolFlag, QueueFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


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
    from mulligan.cli.handlers.jobs import Targets

    choice = logs.LogChoice(attempt, rank, only_failed=failed, follows=follow)
    session.execute(logs.logs(Targets(ids or [], job_set, queue), choice, pool, as_json=as_json))
