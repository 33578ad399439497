"""The flags and help of `doctor`."""

import typer

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JsonFlag, PoolFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("doctor"))
def doctor(pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """Check how the fleet is set up, and give the fix for each fault."""
    from mulligan.cli import session
    from mulligan.cli.handlers import doctor as handler

    session.execute(handler.doctor(pool, as_json=as_json))
