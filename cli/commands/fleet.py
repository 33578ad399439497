"""The flags and help of the commands on a pool's nodes, rounds, usage and templates."""

from typing import Annotated, Literal

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import (
    JsonFlag,
    LimitFlag,
    NodeArguments,
    PoolFlag,
    QueueFlag,
    TemplateArgument,
)
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("top"))
def top(
    interval: Annotated[float, Option(min=0.2, max=3600, metavar="SECONDS", help="Between looks.")] = 2,
    once: Annotated[
        bool, Option("--once", help="Print one view, as it does when not on a terminal.")
    ] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Watch queues, nodes, running jobs with their use, and the latest retry decisions."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.top(pool, interval, once=once, as_json=as_json), serves=True)


@app.command(epilog=examples("rounds"))
def rounds(limit: LimitFlag = 20, pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """List the latest batches of retry decisions."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.rounds(limit, pool, as_json=as_json))


@app.command(epilog=examples("nodes"))
def nodes(pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """List nodes and what is in use on them."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.nodes(pool, as_json=as_json))


@app.command(epilog=examples("cordon"))
def cordon(names: NodeArguments, pool: PoolFlag = DEFAULT_POOL) -> None:
    """Give nodes no new jobs. Running ones go on."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.cordon(names, pool, cordoned=True))


@app.command(epilog=examples("uncordon"))
def uncordon(names: NodeArguments, pool: PoolFlag = DEFAULT_POOL) -> None:
    """Let nodes take jobs again, after a cordon or a quarantine."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.cordon(names, pool, cordoned=False))


@app.command(epilog=examples("drain"))
def drain(names: NodeArguments, pool: PoolFlag = DEFAULT_POOL) -> None:
    """Cordon nodes, requeue their jobs at no cost in budget, and wait until they are empty."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.drain(names, pool))


@app.command(epilog=examples("doctor"))
def doctor(pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = False) -> None:
    """Check how the fleet is set up, and give the fix for each fault."""
    from mulligan.cli import session
    from mulligan.cli.handlers import fleet

    session.execute(fleet.doctor(pool, as_json=as_json))


@app.command(epilog=examples("usage"))
def usage(
    since: Annotated[str, Option(metavar="TIME|DATE", help="Such as 7d, or 2026-01-31.")] = "7d",
    by: Annotated[Literal["queue", "user", "template"], Option(help="A row for each of these.")] = "queue",
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Show the cpu-, GPU- and memory-hours that were booked, used, saved, wasted and rescued."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import fleet

    if as_json:
        flags.refuse("does not go with --json", csv=as_csv)
    session.execute(fleet.usage(flags.since(since), by, pool, as_json=as_json, as_csv=as_csv))


@app.command(epilog=examples("stats"))
def stats(
    template: TemplateArgument = None,
    queue: QueueFlag = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Show each template's record, and its memory, cpu and time against its request."""
    from mulligan.cli import session
    from mulligan.cli.args import flags
    from mulligan.cli.handlers import templates

    if as_json:
        flags.refuse("does not go with --json", csv=as_csv)
    session.execute(templates.stats(template, queue, pool, as_json=as_json, as_csv=as_csv))


cooldown = typer.Typer(help="End cooldowns.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(cooldown, name="cooldown")


@cooldown.command(epilog=examples("clear"))
def clear(
    template: TemplateArgument = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Forget a template's recent failures, or every template's, and wake the jobs that they delay."""
    from mulligan.cli import session
    from mulligan.cli.handlers import templates

    session.execute(templates.clear_cooldown(template, queue, pool, as_json=as_json))
