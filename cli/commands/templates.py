"""The flags and help of `stats` and `cooldown clear`."""

import typer

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import JsonFlag, PoolFlag, QueueFlag, TemplateArgument
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("stats"))
def stats(
    template: TemplateArgument = None,
    queue: QueueFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Show each template's record, and its memory peaks against its request."""
    from mulligan.cli import session
    from mulligan.cli.handlers import templates

    session.execute(templates.stats(template, queue, pool, as_json=as_json))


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
