"""The flags and help of the commands that configure a pool, or write Slurm's commands for it."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from mulligan.cli.args.examples import examples
from mulligan.cli.args.options import FileArguments, FilesFlag, JsonFlag, PoolFlag, StartWindowFlag
from mulligan.engine.names import DEFAULT_POOL

app = typer.Typer()


@app.command(epilog=examples("apply"))
def apply(
    more: FileArguments = None,
    files: FilesFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Apply settings, queues, policies and error categories: all of them, or none."""
    from mulligan.cli import session
    from mulligan.cli.handlers import config

    session.execute(config.apply((files or []) + (more or []), pool, as_json=as_json))


@app.command(epilog=examples("get"))
def get(
    kind: Annotated[
        str, Argument(help="settings, categories, policies, queues, schedules, jobsets or usage.")
    ] = "all",
    name: Annotated[str | None, Argument(help="Only the one with this name.")] = None,
    pool: PoolFlag = DEFAULT_POOL,
    as_json: JsonFlag = False,
) -> None:
    """Print configuration in the form that `apply` reads, or the state of job sets and queues."""
    from mulligan.cli import session
    from mulligan.cli.handlers import config

    session.execute(config.get(kind, name, pool, as_json=as_json))


@app.command(epilog=examples("delete"))
def delete(
    kind: Annotated[str, Argument(help="policy, queue, schedule, node, settings or categories.")],
    name: Annotated[str | None, Argument(help="Its name.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="Of a schedule: its queue.")] = None,
    force: Annotated[bool, Option("--force", help="Also another person's schedule.")] = False,
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Delete a schedule, a lost node, or an unused policy or queue, or reset the settings or categories."""
    from mulligan.cli import session
    from mulligan.cli.handlers import config

    session.execute(config.delete(kind, name, pool, queue=queue, force=force))


schedule_app = typer.Typer(help="Pause, resume or run a schedule.", no_args_is_help=True)
app.add_typer(schedule_app, name="schedule")


def _add_schedule_command(verb: Literal["pause", "resume", "trigger"], summary: str) -> None:
    @schedule_app.command(verb, help=summary, epilog=examples(verb))
    def command(
        schedule: Annotated[str, Argument(metavar="NAME", help="The schedule's name.")],
        queue: Annotated[str | None, Option(metavar="NAME", help="Its queue.")] = None,
        force: Annotated[bool, Option("--force", help="Also another person's schedule.")] = False,
        pool: PoolFlag = DEFAULT_POOL,
    ) -> None:
        from mulligan.cli import session
        from mulligan.cli.handlers import schedules

        session.execute(schedules.change(verb, schedule, queue, pool, force=force))


_add_schedule_command("pause", "Start no more runs of a schedule. One that is under way goes on.")
_add_schedule_command("resume", "Let a paused schedule run again.")
_add_schedule_command("trigger", "Run a schedule now, and print the run's id.")


@app.command(epilog=examples("schema"))
def schema(pool: PoolFlag = DEFAULT_POOL, as_json: JsonFlag = True) -> None:
    """Print the JSON Schema of files, for editors. Needs no server."""
    from mulligan.cli.render.terminal import print_json
    from mulligan.engine.documents.json_schema import json_schema

    print_json(json_schema())


@app.command(epilog=examples("slurm"))
def slurm(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder of their own.")],
    retry_policy: Annotated[
        str | None, Option(metavar="NAME", help="The policy of the jobs that this sbatch submits.")
    ] = None,
    start_window: StartWindowFlag = None,
    pool: PoolFlag = DEFAULT_POOL,
) -> None:
    """Write sbatch, squeue and their kin into a folder, to put on PATH."""
    from mulligan.cli.handlers import slurm as handler

    handler.slurm(folder, retry_policy, start_window, pool)
