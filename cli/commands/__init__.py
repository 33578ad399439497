"""Every command's flags and help.

A command's work is in `handlers`, which is imported only when the command runs, because
Temporal and pydantic would make `--help` and shell completion several times slower.
"""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.commands import config, fleet, inside, inspection, jobs, run, simulation, stack
from mulligan.cli.commands.tasks import ByTask

_GROUPS = (run, stack, config, jobs, inspection, inside, fleet, simulation)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mulligan {version('mulligan')}")
        raise typer.Exit


def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def app_for(first_word: str | None) -> typer.Typer:
    """Make the program. Typer builds every command that it has, so leave out all but the one named."""
    app = typer.Typer(
        cls=ByTask,
        callback=root,
        epilog=examples("mulligan"),
        help="A durable batch scheduler that gives each failure the right second try.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for group in _GROUPS:
        for command in group.app.registered_commands:
            if command.callback and (command.name or command.callback.__name__) == first_word:
                app.registered_commands.append(command)
                return app
    for group in _GROUPS:
        app.add_typer(group.app)
    return app
