"""Every command's flags and help. The work is elsewhere, and is imported only when it runs."""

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
    InQueue,
    JobId,
    JobIds,
    JobSet,
    Json,
    KeepLogs,
    KeepScratch,
    Limit,
    LogFormat,
    LogLevel,
    Memory,
    Metrics,
    MoreFiles,
    Nodes,
    Pool,
    Secrets,
    TemplateName,
    TimeLimit,
)
from mulligan.engine.job.state import State
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer(
    epilog=examples("mulligan"),
    help="A durable batch scheduler that gives each failure the right second try.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mulligan {version('mulligan')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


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


@app.command(epilog=examples("apply"))
def apply(
    more: MoreFiles = None, files: Files = None, pool: Pool = DEFAULT_POOL, as_json: Json = False
) -> None:
    """Apply settings, queues, policies and error categories: all of them, or none."""
    from mulligan.cli import configuring, session

    session.execute(configuring.apply((files or []) + (more or []), pool, as_json=as_json))


@app.command(epilog=examples("get"))
def get(
    kind: Annotated[
        str, Argument(help="settings, categories, policies, queues, schedules, jobsets or usage.")
    ] = "all",
    name: Annotated[str | None, Argument(help="Only the one with this name.")] = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Print configuration in the form that `apply` reads, or the state of job sets and queues."""
    from mulligan.cli import configuring, session

    session.execute(configuring.get(kind, name, pool, as_json=as_json))


@app.command(epilog=examples("delete"))
def delete(
    kind: Annotated[str, Argument(help="policy, queue, schedule, node, settings or categories.")],
    name: Annotated[str | None, Argument(help="Its name.")] = None,
    pool: Pool = DEFAULT_POOL,
) -> None:
    """Delete a schedule, a lost node, or an unused policy or queue, or reset the settings or categories."""
    from mulligan.cli import configuring, session

    session.execute(configuring.delete(kind, name, pool))


@app.command(epilog=examples("schema"))
def schema(pool: Pool = DEFAULT_POOL, as_json: Json = True) -> None:
    """Print the JSON Schema of files, for editors. Needs no server."""
    from mulligan.cli.terminal import print_json
    from mulligan.engine.spec.schema import json_schema

    print_json(json_schema())


@app.command(epilog=examples("submit"))
def submit(
    more: MoreFiles = None, files: Files = None, pool: Pool = DEFAULT_POOL, as_json: Json = False
) -> None:
    """Submit the jobs in files, and print their ids."""
    from mulligan.cli import jobs, session

    session.execute(jobs.submit((files or []) + (more or []), pool, as_json=as_json))


@app.command(epilog=examples("wait"))
def wait(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Wait for jobs to end. Exits with 0 if all succeeded, and 1 if not."""
    from mulligan.cli import jobs, session

    session.execute(jobs.wait(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("cancel"))
def cancel(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Cancel jobs, arrays or a job set."""
    from mulligan.cli import jobs, session

    session.execute(jobs.cancel(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("reprioritize"))
def reprioritize(
    priority: Annotated[str, Option(metavar="N", help="The new priority. Lower runs first.")],
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Change the priority of jobs, arrays or a job set."""
    from mulligan.cli import flags, jobs, session

    targets = jobs.Targets(ids or [], job_set, queue)
    session.execute(jobs.reprioritize(targets, flags.priority(priority), pool, as_json=as_json))


@app.command(epilog=examples("retry"))
def retry(
    ids: JobIds = None,
    job_set: JobSet = None,
    queue: InQueue = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Run failed jobs again, with a fresh budget and the size that they had grown to."""
    from mulligan.cli import jobs, session

    session.execute(jobs.retry(jobs.Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("ls"))
def ls(
    job_set: JobSet = None,
    queue: InQueue = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Only jobs of this name.")] = None,
    state: Annotated[State | None, Option(case_sensitive=False, help="Only jobs in this state.")] = None,
    limit: Limit = 100,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """List jobs: the unfinished first, then the latest."""
    from mulligan.cli import looking, session

    selection = looking.Selection(queue, job_set, name, state)
    session.execute(looking.ls(selection, limit, pool, as_json=as_json))


@app.command(epilog=examples("show"))
def show(job: JobId, pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """Show a job and each of its attempts."""
    from mulligan.cli import looking, session

    session.execute(looking.show(job, pool, as_json=as_json))


@app.command(epilog=examples("logs"))
def logs(
    job: JobId,
    attempt: Annotated[
        int | None, Option(min=1, metavar="N", help="This attempt. Default: the latest.")
    ] = None,
    rank: Annotated[int, Option(min=0, metavar="N", help="This replica of a gang.")] = 0,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on until the job, or the given attempt, ends.")
    ] = False,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Print an attempt's output."""
    from mulligan.cli import looking, session

    session.execute(looking.logs(job, attempt, rank, pool, follow=follow, as_json=as_json))


@app.command(epilog=examples("why"))
def why(job: JobId, pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """Say why a job is waiting."""
    from mulligan.cli import looking, session

    session.execute(looking.why(job, pool, as_json=as_json))


@app.command(epilog=examples("top"))
def top(
    interval: Annotated[float, Option(min=0.2, max=3600, metavar="SECONDS", help="Between looks.")] = 2,
    once: Annotated[
        bool, Option("--once", help="Print one view, as it does when not on a terminal.")
    ] = False,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Watch queues, nodes and the latest retry decisions."""
    from mulligan.cli import session, top

    session.execute(top.top(pool, interval, once=once, as_json=as_json), serves=True)


@app.command(epilog=examples("rounds"))
def rounds(limit: Limit = 20, pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """List the latest planning rounds."""
    from mulligan.cli import fleet, session

    session.execute(fleet.rounds(limit, pool, as_json=as_json))


@app.command(epilog=examples("nodes"))
def nodes(pool: Pool = DEFAULT_POOL, as_json: Json = False) -> None:
    """List nodes and what is in use on them."""
    from mulligan.cli import fleet, session

    session.execute(fleet.nodes(pool, as_json=as_json))


@app.command(epilog=examples("cordon"))
def cordon(names: Nodes, pool: Pool = DEFAULT_POOL) -> None:
    """Give nodes no new jobs. Running ones go on."""
    from mulligan.cli import fleet, session

    session.execute(fleet.cordon(names, pool, cordoned=True))


@app.command(epilog=examples("uncordon"))
def uncordon(names: Nodes, pool: Pool = DEFAULT_POOL) -> None:
    """Let nodes take jobs again, after a cordon or a quarantine."""
    from mulligan.cli import fleet, session

    session.execute(fleet.cordon(names, pool, cordoned=False))


@app.command(epilog=examples("drain"))
def drain(names: Nodes, pool: Pool = DEFAULT_POOL) -> None:
    """Cordon nodes, requeue their jobs at no cost in budget, and wait until they are empty."""
    from mulligan.cli import fleet, session

    session.execute(fleet.drain(names, pool))


@app.command(epilog=examples("stats"))
def stats(
    template: TemplateName = None, queue: InQueue = None, pool: Pool = DEFAULT_POOL, as_json: Json = False
) -> None:
    """Show each template's record, and its memory peaks against its request."""
    from mulligan.cli import session, templates

    session.execute(templates.stats(template, queue, pool, as_json=as_json))


cooldown = typer.Typer(help="End cooldowns.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(cooldown, name="cooldown")


@cooldown.command(epilog=examples("clear"))
def clear(
    template: TemplateName = None, queue: InQueue = None, pool: Pool = DEFAULT_POOL, as_json: Json = False
) -> None:
    """Forget a template's recent failures, or every template's, and wake the jobs that they delay."""
    from mulligan.cli import session, templates

    session.execute(templates.clear_cooldown(template, queue, pool, as_json=as_json))


@app.command(epilog=examples("explain"))
def explain(
    failures: Annotated[
        list[str] | None,
        Argument(
            metavar="[FAILURE]...",
            help=(
                "oom, timeout, exit:CODE, exit:CODE:STDERR, lease-expired, "
                "lease-returned, drained or start-timeout."
            ),
            show_default=False,
        ),
    ] = None,
    files: Files = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="Default: the files' one policy, else the built-in.")
    ] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="Use this queue's policies and limits.")] = None,
    memory: Memory = None,
    time_limit: TimeLimit = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Show what a policy would do with a series of failures. Needs no server."""
    from mulligan.cli import flags, foreseeing

    fields = flags.given(
        retryPolicy=policy, queue=queue, resources=flags.given(memory=memory), timeLimit=time_limit
    )
    foreseeing.explain(files or [], failures or [], fields, as_json=as_json)


@app.command(epilog=examples("simulate"))
def simulate(
    trace: Annotated[str, Argument(metavar="TRACE", help="A CSV trace, or a trace file of Nextflow.")],
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw it, as PNG, SVG or PDF.")] = None,
    requested: Annotated[
        str | None, Option(metavar="SIZE", help="The request of a Nextflow task that has none.")
    ] = None,
    pool: Pool = DEFAULT_POOL,
    as_json: Json = False,
) -> None:
    """Replay a trace with learned memory, beside the sizes as requested. Needs no server."""
    from mulligan.cli import foreseeing

    foreseeing.simulate(trace, requested, plot, as_json=as_json)
