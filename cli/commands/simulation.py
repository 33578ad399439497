"""The flags and help of `explain` and `simulate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import DiskFlag, FilesFlag, JsonFlag, MemoryFlag, PoolFlag, TimeLimitFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("explain"))
def explain(
    failures: Annotated[
        list[str] | None,
        Argument(
            metavar="[FAILURE]...",
            help=(
                "oom, timeout, disk, disk-full, exit:CODE, exit:CODE:STDERR, lease-expired, "
                "lease-returned, drained, evicted, missing-input, preempted, reclaimed or start-timeout."
            ),
            show_default=False,
        ),
    ] = None,
    files: FilesFlag = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="Default: the files' one policy, else the built-in.")
    ] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="Use this queue's policies and limits.")] = None,
    memory: MemoryFlag = None,
    disk: DiskFlag = None,
    time_limit: TimeLimitFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Show what a policy would do with a series of failures. Needs no server."""
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import simulation

    fields = flags.given(
        retryPolicy=policy, queue=queue, resources=flags.given(memory=memory, disk=disk), timeLimit=time_limit
    )
    simulation.explain(files or [], failures or [], fields, as_json=as_json)


@app.command(epilog=examples("simulate"))
def simulate(
    trace: Annotated[
        str,
        Argument(
            metavar="TRACE",
            help="An export of sacct, a folder of Snakemake's benchmarks, a trace file of Nextflow, or CSV.",
        ),
    ],
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw it, as PNG, SVG or PDF.")] = None,
    requested: Annotated[
        str | None, Option(metavar="SIZE", help="The request of a job whose trace has none.")
    ] = None,
    nodes: Annotated[
        int | None, Option(min=1, max=2_000, metavar="N", help="Also pack it onto so many nodes.")
    ] = None,
    node_memory: Annotated[str | None, Option(metavar="SIZE", help="The memory of each of those.")] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Replay a trace with learned and elastic memory, beside the sizes as requested. Needs no server."""
    from mulligan.cli.handlers import simulation

    simulation.simulate(trace, requested, nodes, node_memory, plot, as_json=as_json)
