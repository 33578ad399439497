"""The commands `results` and `fetch`."""

from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.tasks import for_each
from mulligan.cli.downloads import (
    download,
    final_outputs,
    into_own_folders,
    raise_if_lost,
    tell_what_was_not_kept,
    with_indices,
)
from mulligan.cli.job_reporter import MOST_NARRATED, warn_of_expired
from mulligan.cli.render.results import print_as_csv, print_as_json, print_as_table
from mulligan.cli.render.terminal import print_json, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import job_records
from mulligan.client.internal.jobs.targets import Targets
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import ArrayRecord
from mulligan.engine.reports.result_table import result_table
from mulligan.engine.words import count, first_few

_TARGETS_AT_ONCE = 4


async def results(targets: Targets, sort: str | None, pool: str, *, as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("give either --csv or --json.")
    async with pool_named(pool) as client:
        jobs = JobClient(client)
        ids = await targets.resolve(jobs, unfinished=False, takes_indices=True)
        groups = await for_each(ids, lambda each: job_records(jobs, each), _TARGETS_AT_ONCE)
        for job_id, group in zip(ids, groups, strict=True):
            if [each.id for each in group] != [job_id] and isinstance(
                array := await jobs.record(job_id), ArrayRecord
            ):
                warn_of_expired(array.size - len(group), job_id)
    records = list({record.id: record for group in groups for record in group}.values())
    if unfinished := sum(not each.state.is_final for each in records):
        tell(f"Not ended yet: {unfinished} of {count(len(records), 'job')}. `mulligan wait` waits for them.")
    table = result_table(records)
    if sort is not None:
        try:
            table = table.sorted_by(sort)
        except InputError as error:
            raise InputError(f"--sort: {error}") from None
    (print_as_json if as_json else print_as_csv if as_csv else print_as_table)(table)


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
    folders = {each.record.id: str(each.folder) for each in downloads if each.record.id not in lost}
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
    tell_what_was_not_kept(records)
    _tell_of("No outputs", [each.id for each in records if each.state.is_final and not final_outputs(each)])
    _tell_of("Not ended yet", [each.id for each in records if not each.state.is_final])
    raise_if_lost(lost)


def _tell_of(what: str, ids: list[str]) -> None:
    if ids:
        tell(f"{what}: {first_few(ids, MOST_NARRATED)}.")
