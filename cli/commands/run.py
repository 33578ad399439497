"""The flags and help of `run`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.job_flags import with_job_flags
from mulligan.cli.args.options import (
    FilesFlag,
    JsonFlag,
    PoolFlag,
    SlurmFlag,
    StdinFlag,
    WebhooksFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("run"))
@with_job_flags
def run(
    *,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", show_default=False)] = None,
    files: FilesFlag = None,
    fields: dict[str, Any],
    reads_stdin: StdinFlag = False,
    is_live: Annotated[
        bool, Option("--live", help="Write every attempt's output as it comes, even to a pipe or file.")
    ] = False,
    is_interactive: Annotated[
        bool, Option("--interactive", help="Run the command, by default a shell, on this terminal.")
    ] = False,
    slurm: SlurmFlag = None,
    webhooks: WebhooksFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run a command, files of jobs or Slurm scripts, and wait. Starts all it needs."""
    from mulligan.cli import session
    from mulligan.cli.args.webhook_flags import webhook_urls
    from mulligan.cli.handlers import run as handler
    from mulligan.worker.embedded.launcher import ready_launcher

    streams = handler.StreamFlags(as_json, is_live, reads_stdin, is_interactive)
    urls = webhook_urls(webhooks)
    with ready_launcher() as launcher:
        session.execute(handler.run(files or [], command or [], fields, pool, urls, streams, slurm, launcher))
