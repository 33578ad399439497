"""The flags and help of `run`."""

from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    CpuFlag,
    FilesFlag,
    GpuFlag,
    JsonFlag,
    MemoryFlag,
    PoolFlag,
    TimeLimitFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("run"))
def run(
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", show_default=False)] = None,
    files: FilesFlag = None,
    cpu: CpuFlag = None,
    memory: MemoryFlag = None,
    gpu: GpuFlag = None,
    time_limit: TimeLimitFlag = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="The job's name.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="The job's queue.")] = None,
    retry_policy: Annotated[
        str | None, Option(metavar="NAME", help="A policy that has been applied.")
    ] = None,
    priority: Annotated[str | None, Option(metavar="N", help="Lower runs first.")] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the job.")] = None,
    image: Annotated[
        str | None, Option(metavar="NAME", help="Run the command in this container image.")
    ] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run a command or files of jobs, and wait. Starts all it needs."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import run as handler

    fields = flags.given(
        resources=flags.given(cpu=cpu, memory=memory, gpu=gpu),
        timeLimit=time_limit,
        name=name,
        queue=queue,
        retryPolicy=retry_policy,
        priority=priority,
        env=flags.pairs("--env", env),
        image=image,
    )
    session.execute(handler.run(files or [], command or [], fields, pool, as_json=as_json))
