"""The flags and help of the commands that look inside a running job."""

from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JobArgument, JsonFlag, PoolFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()

RankFlag = Annotated[int, Option(min=0, metavar="N", help="This replica of a gang.")]


@app.command(epilog=examples("ps"))
def ps(
    job: JobArgument, rank: RankFlag = 0, pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False
) -> None:
    """List a running job's processes."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inside

    session.execute(inside.ps(job, rank, pool, as_json=as_json))


@app.command(epilog=examples("shell"))
def shell(
    job: JobArgument,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", show_default=False)] = None,
    rank: RankFlag = 0,
    pool: PoolFlag = DEFAULT_POOL,
    # `salloc` and `srun` submit an interactive job, and then become this.
    attends: Annotated[bool, Option("--attend", hidden=True)] = False,
    # `srun --jobid` runs its step in the caller's folder, with the caller's variables.
    as_caller: Annotated[bool, Option("--as-caller", hidden=True)] = False,
) -> None:
    """Run a shell or a command inside your running job, with its folder, variables and limits."""
    from mulligan.cli import session
    from mulligan.cli.handlers import inside, interactive

    if attends:
        session.execute(interactive.attend_submitted(job, pool))
    session.execute(inside.shell(job, command or [], rank, pool, as_caller=as_caller))
