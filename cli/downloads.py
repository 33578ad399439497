"""Brings jobs' outputs to this machine, for `fetch` and `run`."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mulligan.activities.current_folder import current_folder
from mulligan.activities.store.delivery import FolderOrigin
from mulligan.activities.store.store import StoredFileError
from mulligan.activities.tasks import for_each
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.cli.render.progress import describe_files, transfer_meter
from mulligan.cli.render.terminal import tell, warn
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.outputs import fetch_outputs, origin_of
from mulligan.client.internal.jobs.results import read_unexpired
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.spec.files import Outputs, account_of_store
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.words import count, first_few, printable

_JOBS_AT_ONCE = 4
_LONGEST_NAME = 255
_MOST_NOTES = 20


class Download(NamedTuple):
    record: JobRecord
    outputs: Outputs
    folder: Path
    origin: FolderOrigin | None = None


def folder_name(job_id: str) -> str:
    """Return one plain folder name, different for each id. An id that Mulligan made stays as it is."""
    name = re.sub(r"^\.|[^\w .:@+=,-]", lambda found: quote(found[0], safe="").replace(".", "%2E"), job_id)
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    return (
        f"{name.encode()[:200].decode(errors='ignore')}%-{hashlib.sha256(job_id.encode()).hexdigest()[:32]}"
    )


def final_outputs(record: Record) -> Outputs | None:
    outputs = record.outputs if isinstance(record, JobRecord) and record.state.is_final else None
    return outputs if outputs and outputs.files else None


def into_own_folders(records: Sequence[Record], parent: Path) -> list[Download]:
    return [
        Download(record, outputs, parent / folder_name(record.id))
        for record in records
        if isinstance(record, JobRecord) and (outputs := final_outputs(record))
    ]


async def with_indices(jobs: JobClient, records: Sequence[Record]) -> list[Record]:
    """Replace each array that has outputs by its jobs. The array also stays while it has more to make."""
    found: list[Record] = []
    for record in records:
        if isinstance(record, ArrayRecord) and (await envelope_of(jobs.pool.client, record.id)).spec.outputs:
            found += await read_unexpired(record.job_ids(range(record.started)), jobs.record)
            if record.started == record.size:
                continue
        found.append(record)
    return list({record.id: record for record in found}.values())


async def download(jobs: JobClient, downloads: Sequence[Download], parent: Path) -> dict[str, str]:
    """Download jobs' outputs. Return why for each job whose files are lost, which stops no other."""
    total, done = sum(each.outputs.bytes for each in downloads), 0
    lost, unwritten, removed = dict[str, str](), list[InputError](), list[str]()

    async def bring(each: Download) -> None:
        counted = 0

        def on_progress(own: int, _: int) -> None:
            nonlocal counted, done
            if own > counted:
                done, counted = done + own - counted, own
                show(done, total)

        try:
            pool = await jobs.pool_of(each.record.id)
            delivery = await fetch_outputs(pool, each.record, each.folder, warn, each.origin, on_progress)
            removed.extend(delivery.removed)
        except StoredFileError as error:
            lost[each.record.id] = str(error)
        except InputError as error:
            unwritten.append(error)

    with transfer_meter("fetched") as show:
        await for_each(downloads, bring, _JOBS_AT_ONCE)
    if unwritten:
        raise unwritten[0]
    if removed:
        tell(f"Removed {first_few(sorted(removed))}, as the job did.")
    if fetched := [each for each in downloads if each.outputs.files and each.record.id not in lost]:
        files = describe_files(
            sum(each.outputs.files for each in fetched), sum(each.outputs.bytes for each in fetched)
        )
        where = fetched[0].folder if len(fetched) == 1 else f"{len(fetched)} folders in {parent}"
        tell(f"Fetched {files}, into {where}")
    return lost


async def fetch_in_place(jobs: JobClient, record: Record, spec: JobSpec, since: float) -> None:
    """Fetch a job's outputs to where they would be had it run here. `since` is from before it was staged."""
    if isinstance(record, JobRecord) and record.outputs:
        # Others can forge a record, and must not thereby write into a person's folder.
        if account_of_store(spec.store or "") and record.outputs.store != spec.store:
            raise StoredFileError(f"the outputs of {record.id} are not in your store. See `mulligan fetch`.")
        folder, origin = current_folder() / (spec.working_dir or ""), await origin_of(jobs.pool, spec, since)
        raise_if_lost(await download(jobs, [Download(record, record.outputs, folder, origin)], folder))


def tell_what_was_not_kept(records: Sequence[Record]) -> None:
    """Tell the messages of jobs that succeeded, which say that. Jobs with the same one share a line."""
    jobs_by_note = defaultdict(list)
    for record in records:
        if record.state is State.SUCCEEDED and record.attempts and (note := record.attempts[-1].message):
            jobs_by_note[note].append(record.id)
    for note, ids in list(jobs_by_note.items())[:_MOST_NOTES]:
        tell(f"{first_few(ids, 3)}: {printable(note)}")
    if others := sum(map(len, list(jobs_by_note.values())[_MOST_NOTES:])):
        tell(f"For {count(others, 'more job')}, `mulligan show` names what was not kept.")


def raise_if_lost(lost: dict[str, str]) -> None:
    if lost:
        job, cause = next(iter(lost.items()))
        others = f" Those of {count(len(lost) - 1, 'other job')} are too." if len(lost) > 1 else ""
        raise StoredFileError(f"the outputs of {job} are lost: {cause}.{others}")
