"""`mulligan fetch`."""

from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.tasks import for_each
from mulligan.cli.downloads import (
    download,
    final_outputs,
    into_own_folders,
    raise_if_lost,
    with_indices,
)
from mulligan.cli.handlers.jobs import Targets
from mulligan.cli.job_reporter import MOST_NARRATED
from mulligan.cli.render.terminal import print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.engine.errors import InputError


async def fetch(targets: Targets, parent: Path, pool: str, *, as_json: bool) -> None:
    if parent.exists() and not parent.is_dir():
        raise InputError(f"--to: {parent} is not a folder.")
    parent = full_path(parent)
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=False, takes_indices=True)
        records = await with_indices(jobs, await for_each(ids, jobs.record))
        downloads = into_own_folders(records, parent)
        lost = await download(jobs, downloads, parent)
    folders = {each.job: str(each.folder) for each in downloads if each.job not in lost}
    if as_json:
        print_json(
            {
                "jobs": [
                    {"id": each.id, "state": each.state, "folder": folders.get(each.id)} for each in records
                ]
            }
        )
    elif folders:
        say("\n".join(folders.values()))
    _tell_of("No outputs", [each.id for each in records if each.state.is_final and not final_outputs(each)])
    _tell_of("Not ended yet", [each.id for each in records if not each.state.is_final])
    raise_if_lost(lost)


def _tell_of(what: str, ids: list[str]) -> None:
    if ids:
        more = f" and {len(ids) - MOST_NARRATED} more" * (len(ids) > MOST_NARRATED)
        tell(f"{what}: {', '.join(ids[:MOST_NARRATED])}{more}.")
