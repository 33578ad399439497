"""The flags and help of `up`, `down` and `ui`."""

from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.activities.node.cleanup_defaults import KEEP_LOGS, KEEP_SCRATCH
from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    AllowUnsignedFlag,
    FileArguments,
    FilesFlag,
    HealthCheckFlag,
    JsonFlag,
    KeepLogsFlag,
    KeepScratchFlag,
    LogFormatFlag,
    LogLevelFlag,
    MetricsFlag,
    OnlyPoolFlag,
    PoolFlag,
    SecretsFlag,
    WebhooksFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("up"))
def up(
    more: FileArguments = None,
    files: FilesFlag = None,
    detached: Annotated[
        bool, Option("--detach", help="Return once it is ready, and leave it running until `down`.")
    ] = False,
    allow_unsigned: AllowUnsignedFlag = False,
    secrets: SecretsFlag = None,
    webhooks: WebhooksFlag = None,
    keep_scratch: KeepScratchFlag = KEEP_SCRATCH,
    keep_logs: KeepLogsFlag = KEEP_LOGS,
    health_check: HealthCheckFlag = None,
    metrics: MetricsFlag = None,
    log_format: LogFormatFlag = "text",
    log_level: LogLevelFlag = "info",
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run Temporal, its UI, the control worker and local nodes, until Ctrl-C or `down`."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.args.webhook_flags import webhook_urls
    from mulligan.cli.handlers import stack
    from mulligan.worker.embedded.detach import detach

    telemetry = flags.telemetry(log_format, log_level, metrics)
    node_options = flags.node_options(allow_unsigned, secrets, keep_scratch, keep_logs, health_check)
    urls = webhook_urls(webhooks)
    release = detach() if detached else None
    session.execute(
        stack.up((files or []) + (more or []), pool, telemetry, node_options, urls, release, as_json=as_json),
        serves=True,
    )


@app.command(epilog=examples("down"))
def down(pool: OnlyPoolFlag = None) -> None:
    """Stop `up` as Ctrl-C would, and wait until it has stopped."""
    from mulligan.cli import session
    from mulligan.cli.handlers import stack

    session.execute(stack.down(pool))


@app.command(epilog=examples("ui"))
def ui(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="A job's id.", show_default=False)] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Print the address of Temporal's UI, or of a job in it, and open it in a browser."""
    from mulligan.cli import session
    from mulligan.cli.handlers import stack

    session.execute(stack.ui(job, pool, as_json=as_json))
