"""The flags and help of `usage`."""

from typing import Annotated, Literal

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JsonFlag, PoolFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("usage"))
def usage(
    since: Annotated[str, Option(metavar="TIME|DATE", help="Such as 7d, or 2026-01-31.")] = "7d",
    by: Annotated[Literal["queue", "user", "template"], Option(help="A row for each of these.")] = "queue",
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Show the cpu-, GPU- and memory-hours that were booked, used, wasted and rescued."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import usage as handler

    if as_json:
        flags.refuse("does not go with --json", csv=as_csv)
    session.execute(handler.usage(flags.since(since), by, pool, as_json=as_json, as_csv=as_csv))
