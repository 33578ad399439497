"""The flags and help of `fetch`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JobArguments, JobSetFlag, JsonFlag, PoolFlag, QueueFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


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
    from mulligan.cli.handlers import fetch as handler
    from mulligan.cli.handlers.jobs import Targets

    session.execute(handler.fetch(Targets(ids or [], job_set, queue), to, pool, as_json=as_json))
