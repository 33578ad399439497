"""The flags and help of `slurm`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import PoolFlag, StartWindowFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("slurm"))
def slurm(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of their own.")],
    retry_policy: Annotated[
        str | None, Option(metavar="NAME", help="The policy of the jobs that this sbatch submits.")
    ] = None,
    start_window: StartWindowFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Write sbatch, squeue and their kin into a folder, to put on PATH."""
    from mulligan.cli.handlers import slurm as handler

    handler.slurm(folder, retry_policy, start_window, pool)
