"""Hands outputs from job to job through the store, and keeps the work of cached jobs there."""

from collections.abc import Sequence
from functools import partial

from mulligan.activities.store.store import CACHE, OUTPUTS, Store, StoredFileError
from mulligan.activities.store.transfer import read_list, renew, send_list
from mulligan.activities.tasks import for_each
from mulligan.engine.attempt.cache import CachedWork, cache_key
from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.attempt.handover import HandoverError, Inputs, OutputsNote, note_name, notes_of
from mulligan.engine.attempt.merging import HandedFiles, merged
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.producers import Producer

_NO_FILES = FileList(entries=())


def write_note(store: Store, attempt: AttemptId, outputs: Outputs | None, *, is_step: bool = False) -> None:
    key = f"{OUTPUTS}/{notes_of(attempt.job)}/{note_name(attempt)}"
    store.write(key, OutputsNote(outputs=outputs, is_step=is_step).model_dump_json().encode())
    store.sync([key])


async def with_handed(
    store: Store, outputs: Outputs | None, kept: FileList, handed: FileList
) -> Outputs | None:
    """Store the list that is handed on, if it is not the one that was kept. The store has its files."""
    if not outputs or handed == kept:
        return outputs
    return outputs.but(handed=await send_list(store, handed))


def latest_notes(store: Store, job: str) -> dict[str, str]:
    """Find the key of a job's latest note, or that of each job of an array, by `notes_of` the job."""
    keys = sorted(each.key for each in store.listing(f"{OUTPUTS}/{notes_of(job)}"))
    return {key.removeprefix(f"{OUTPUTS}/").rpartition("/")[0]: key for key in keys}


def read_note(store: Store, key: str) -> OutputsNote:
    try:
        return OutputsNote.model_validate_json(store.read_small(key))
    except ValueError:
        raise StoredFileError(f"{key} in the store {store.location} is damaged") from None


async def gather(store: Store, inputs: Inputs) -> FileList:
    """List all that a job starts among. Raise `HandoverError` if another job's outputs cannot be had."""
    sent = await store.run(partial(read_list, store, inputs.sent)) if inputs.sent else _NO_FILES
    if not inputs.producers:
        return sent
    parts = [part for at in range(len(inputs.producers)) for part in await _parts(store, inputs, at)]
    return merged(sent, inputs.producers, parts, inputs.named)


async def _parts(store: Store, inputs: Inputs, position: int) -> list[HandedFiles]:
    if digest := (producer := inputs.producers[position]).digest:
        return [
            HandedFiles(
                position, inputs.folder_of(producer), await store.run(partial(read_list, store, digest))
            )
        ]
    folders = dict(inputs.jobs_of(producer))
    whole = next(iter(folders)) if producer.by_index else inputs.id_of(producer)
    notes = await store.run(partial(latest_notes, store, whole))

    def read(job: str) -> HandedFiles | None:
        if key := notes.get(notes_of(job)):
            outputs = read_note(store, key).outputs
            return HandedFiles(
                position, folders[job], read_list(store, outputs.lists[-1]) if outputs else _NO_FILES
            )
        if not producer.may_fail:
            raise HandoverError(f"the store {store.location} does not have the outputs of {job}")
        return None

    return list(filter(None, await for_each(folders, lambda job: store.run(partial(read, job)))))


async def followed_files(store: Store, job: str, follows: Sequence[Producer]) -> list[FileList]:
    return [await gather(store, Inputs(job=job, producers=(each.but(ran_after=()),))) for each in follows]


async def key_of_work(store: Store, spec: JobSpec, job: str, index: int | None) -> str:
    own = await gather(store, Inputs.of(spec, job, index))
    return cache_key(spec, index, [own, *await followed_files(store, job, spec.cache_follows)])


async def keep_work(store: Store, key: str, work: CachedWork) -> None:
    await store.run(partial(store.write, f"{CACHE}/{key}", work.model_dump_json().encode()))


async def find_work(store: Store, key: str) -> CachedWork | None:
    """Find finished work whose files are all still there, and count that as a use of them."""
    try:
        work = CachedWork.model_validate_json(await store.run(partial(store.read_small, f"{CACHE}/{key}")))
        for digest in work.outputs.lists if work.outputs else ():
            await renew(store, digest)
    except (StoredFileError, ValueError):
        return None
    await keep_work(store, key, work)
    # The store's folder may have been moved.
    return work.but(outputs=work.outputs and work.outputs.but(store=store.location))
