"""The flags and help of the commands that start jobs and processes."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mulligan.cli.examples import examples
from mulligan.cli.options import (
    AllowUnsigned,
    Cpu,
    Files,
    Gpu,
    Json,
    KeepLogs,
    KeepScratch,
    LogFormat,
    LogLevel,
    Memory,
    Metrics,
    MoreFiles,
    Pool,
    Secrets,
    TimeLimit,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("run"))
def run(
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", show_default=False)] = None,
    files: Files = None,
    cpu: Cpu = None,
    memory: Memory = None,
    gpu: Gpu = None,
    time_limit: TimeLimit = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="The job's name.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="The job's queue.")] = None,
    retry_policy: Annotated[
        str | None, Option(metavar="NAME", help="A policy that has been applied.")
    ] = None,
    priority: Annotated[str | None, Option(metavar="N", help="Lower runs first.")] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the job.")] = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Run a command or files of jobs, and wait. Starts all it needs."""
    from mulligan.cli import flags, running, session

    fields = flags.given(
        resources=flags.given(cpu=cpu, memory=memory, gpu=gpu),
        timeLimit=time_limit,
        name=name,
        queue=queue,
        retryPolicy=retry_policy,
        priority=priority,
        env=flags.pairs("--env", env),
    )
    session.execute(running.run(files or [], command or [], fields, pool, as_json=as_json))


@app.command(epilog=examples("up"))
def up(
    more: MoreFiles = None,
    files: Files = None,
    allow_unsigned: AllowUnsigned = False,
    secrets: Secrets = None,
    keep_scratch: KeepScratch = "1d",
    keep_logs: KeepLogs = "30d",
    metrics: Metrics = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Run Temporal, its UI, the control worker and local nodes, until Ctrl-C."""
    from mulligan.cli import flags, serving, session

    observing = flags.observing(log_format, log_level, metrics)
    rules = flags.rules(allow_unsigned, secrets, keep_scratch, keep_logs)
    session.execute(
        serving.up((files or []) + (more or []), pool, observing, rules, as_json=as_json), serves=True
    )


@app.command(epilog=examples("worker"))
def worker(
    metrics: Metrics = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Run a pool's control worker against a Temporal server."""
    from mulligan.cli import flags, serving, session

    observing = flags.observing(log_format, log_level, metrics)
    session.execute(serving.worker(pool, observing), serves=True, observed=True)


@app.command(epilog=examples("node"))
def node(
    name: Annotated[str | None, Option(metavar="TEXT", help="The node's name. Default: the host's.")] = None,
    file: Annotated[
        str | None, Option("--file", "-f", metavar="FILE", help="Take the Node from this file.")
    ] = None,
    cpu: Cpu = None,
    memory: Memory = None,
    gpu: Gpu = None,
    resource: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Any other countable resource.")
    ] = None,
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A label for selectors.")] = None,
    taint: Annotated[
        list[str] | None, Option(metavar="KEY[=VALUE][:EFFECT]", help="Keeps other jobs off.")
    ] = None,
    ignore_images: Annotated[
        bool, Option("--ignore-images", help="Run jobs that name an image as plain processes.")
    ] = False,
    shared_dir: Annotated[
        Path | None, Option(metavar="DIR", help="A shared folder for logs and checkpoints.")
    ] = None,
    log_limit: Annotated[str, Option(metavar="SIZE", help="The most that one attempt's log keeps.")] = "64Mi",
    address: Annotated[
        str | None, Option(metavar="HOST", help="Where a gang's replicas reach this node.")
    ] = None,
    run_as: Annotated[str | None, Option(metavar="USER", help="Run jobs as this user. Needs root.")] = None,
    allow_unsigned: AllowUnsigned = False,
    secrets: Secrets = None,
    keep_scratch: KeepScratch = "1d",
    keep_logs: KeepLogs = "30d",
    metrics: Metrics = None,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Offer this machine to a pool. What is not given is measured."""
    from mulligan.cli import flags, serving, session

    fields = flags.given(
        resources=flags.given(cpu=cpu, memory=memory, gpu=gpu) | flags.pairs("--resource", resource),
        labels=flags.pairs("--label", label),
        taints=[flags.taint(each) for each in taint or ()],
        ignoreImages=ignore_images,
    )
    spec = flags.node_spec(name, file, fields)
    work = serving.node(
        spec,
        pool,
        flags.observing(log_format, log_level, metrics),
        flags.rules(allow_unsigned, secrets, keep_scratch, keep_logs),
        shared_dir=shared_dir,
        log_limit=flags.memory("--log-limit", log_limit),
        address=address,
        run_as=run_as,
    )
    session.execute(work, serves=True, observed=True)
