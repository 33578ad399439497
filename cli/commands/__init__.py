"""Every command's flags and help.

A command's work is in `handlers`, which is imported only when the command runs, because
Temporal and pydantic would make `--help` and shell completion several times slower.
"""

from typing import Annotated

import typer
from typer import Option

from mulligan.cli.args.examples import examples
from mulligan.cli.commands import config, fleet, inside, inspection, jobs, run, simulation, stack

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


for group in (run, stack, config, jobs, inspection, inside, fleet, simulation):
    app.add_typer(group.app)
