"""The flags and help of `results` and `fetch`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JobArguments, JobSetFlag, JsonFlag, PoolFlag, QueueFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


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
    from mulligan.cli.handlers import jobs, results

    targets = jobs.Targets(ids or [], job_set, queue)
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
    from mulligan.cli.handlers.jobs import Targets

    session.execute(results.fetch(Targets(ids or [], job_set, queue), to, pool, as_json=as_json))
