"""The flags and help of `failures` and `retry`."""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    ForceFlag,
    JobArguments,
    JobSetFlag,
    JsonFlag,
    MemoryFlag,
    PoolFlag,
    QueueFlag,
    TimeLimitFlag,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("failures"))
def failures(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Group the failed jobs by cause, each group with the command that reruns it."""
    from mulligan.cli import session
    from mulligan.cli.handlers import failures
    from mulligan.cli.handlers.jobs import Targets

    session.execute(failures.failures(Targets(ids or [], job_set, queue), pool, as_json=as_json))


@app.command(epilog=examples("retry"))
def retry(
    ids: JobArguments = None,
    job_set: JobSetFlag = None,
    queue: QueueFlag = None,
    memory: MemoryFlag = None,
    time_limit: TimeLimitFlag = None,
    category: Annotated[
        str | None, Option(metavar="NAME", help="Only jobs that failed in this category.")
    ] = None,
    like: Annotated[str | None, Option(metavar="JOB", help="Only jobs that failed as this one did.")] = None,
    force: ForceFlag = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Run failed jobs again, and then the jobs that their failure cancelled."""
    from mulligan.cli import session
    from mulligan.cli.handlers import failures
    from mulligan.cli.handlers.jobs import Targets
    from mulligan.client.internal.jobs.manual_retry import overrides_from
    from mulligan.engine.spec.source import Origin

    targets, overrides = (
        Targets(ids or [], job_set, queue, force),
        overrides_from(memory, time_limit, Origin(names_flags=True)),
    )
    session.execute(failures.retry(targets, overrides, category, like, pool, as_json=as_json))
