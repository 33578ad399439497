"""The program of a pod's sidecar for files. `engine/pods/files.py` says how it takes part."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.store.handover import gather, with_handed, write_note
from mulligan.activities.store.output_files import as_if_changed, list_outputs, scan
from mulligan.activities.store.removals import with_safe_removals
from mulligan.activities.store.store import KEPT, Store, StoreAwayError, StoredFileError, attempt_key
from mulligan.activities.store.transfer import receive, receive_listed, send_outputs
from mulligan.activities.tasks import first_of
from mulligan.engine.attempt.file_list import FileEntry, FileList
from mulligan.engine.attempt.folder_changes import Stamps
from mulligan.engine.attempt.handover import HandoverError
from mulligan.engine.attempt.merging import to_hand_on
from mulligan.engine.attempt.stored_files import Kept
from mulligan.engine.errors import InputError
from mulligan.engine.pods.files import BAD_INPUTS_STATUS, FETCHED_FILE, WORK_DIR, KeptFiles, Transfers
from mulligan.engine.spec.files import STDIN_FILE
from mulligan.engine.words import shortened

_RETRY_SECONDS = 2.0
_LAST_WORDS = Path("/dev/termination-log")
# A pod's containers share 12 KiB of termination messages.
_MOST_NOTE_BYTES = 400

T = TypeVar("T")


async def serve(orders: Transfers, work: Path, fetched: Path, last_words: Path) -> None:
    store, job_has_ended = Store(orders.store, orders.namespace, orders.pool), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, job_has_ended.set)
    # After a restart the job is running among these files.
    if not fetched.exists():
        await first_of(_fetch(store, orders, work, fetched), job_has_ended.wait())
    await job_has_ended.wait()
    kept = KeptFiles()
    if orders.outputs and fetched.exists():
        try:
            kept = await _patiently(partial(_keep, store, orders, work, read_json(fetched)))
        except (InputError, OSError, StoredFileError, HandoverError) as error:
            kept = KeptFiles(error=shortened(str(error), _MOST_NOTE_BYTES))
    last_words.write_text(kept.model_dump_json(exclude_none=True))


async def _patiently(transfer: Callable[[], Awaitable[T]]) -> T:
    """Retry a transfer while the store is away, until the start window or the kubelet's kill ends it."""
    said = None
    while True:
        try:
            return await transfer()
        except StoreAwayError as error:
            if str(error) != said:
                print(said := str(error), flush=True)
        await asyncio.sleep(_RETRY_SECONDS)


async def _fetch(store: Store, orders: Transfers, work: Path, fetched: Path) -> None:
    if (inputs := await _patiently(partial(gather, store, orders.inputs))).entries:
        await _patiently(partial(receive_listed, store, inputs, work))
    if orders.stdin_digest:
        await _patiently(partial(receive, store, orders.stdin_digest, fetched.parent))
        (fetched.parent / STDIN_FILE).chmod(0o444)
    (root := work / orders.inputs.working_dir).mkdir(parents=True, exist_ok=True)
    # The job's user may be any.
    for parent, folders, files in os.walk(work):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not path.is_symlink():
                path.chmod(_open_to_all(stat.S_IMODE(path.stat().st_mode)))
    before = scan(root, orders.outputs, within=work.resolve())
    if orders.keeps_unchanged:
        before = as_if_changed(before, root, orders.outputs, within=work.resolve())
    write_json(fetched, before)


def _open_to_all(mode: int) -> int:
    owners = mode >> 6 & 0o7
    return mode | owners << 3 | owners


def _with_modes_as_sent(outputs: FileList, inputs: FileList, working_dir: str) -> FileList:
    """Give a changed input its own mode back, or it would be open to all in the user's folder too."""
    modes = {each.path: each.mode for each in inputs.entries}

    def as_sent(entry: FileEntry) -> FileEntry:
        mode = modes.get(os.path.normpath(Path(working_dir, entry.path)), entry.mode)
        return entry.but(mode=mode) if entry.mode == _open_to_all(mode) else entry

    return outputs.but(entries=tuple(map(as_sent, outputs.entries)))


async def _keep(store: Store, orders: Transfers, work: Path, before: Stamps) -> KeptFiles:
    root, attempt = work / orders.inputs.working_dir, orders.attempt
    # Beyond the shared volume, a link would lead to the sidecar's files and not to the job's.
    listed, notes = found = list_outputs(root, orders.outputs, before=before, within=work.resolve())
    if (inputs := await gather(store, orders.inputs)).entries:
        listed, notes = with_safe_removals(found, inputs, work, root)
        listed = _with_modes_as_sent(listed, inputs, orders.inputs.working_dir)
    changed = listed.but(removed=found.listed.removed)
    handed = to_hand_on(changed, before, inputs, orders.inputs.working_dir, orders.outputs)
    if outputs := await with_handed(store, await send_outputs(store, root, listed), listed, handed):
        record = Kept(attempt=attempt.number, rank=attempt.rank, outputs=outputs.digest)
        await store.run(partial(store.write, attempt_key(attempt, KEPT), record.model_dump_json().encode()))
    await store.run(partial(write_note, store, attempt, outputs, is_step=orders.keeps_unchanged))
    return KeptFiles(outputs=outputs, note=shortened(" ".join(notes), _MOST_NOTE_BYTES) or None)


if __name__ == "__main__":
    try:
        asyncio.run(
            serve(Transfers.model_validate_json(sys.argv[1]), Path(WORK_DIR), Path(FETCHED_FILE), _LAST_WORDS)
        )
    except HandoverError as error:
        _LAST_WORDS.write_text(f"Its inputs cannot be gathered: {error}.")
        sys.exit(BAD_INPUTS_STATUS)
    except StoredFileError as error:
        _LAST_WORDS.write_text(f"Its inputs cannot be fetched: {error}. Submit it again.")
        sys.exit(BAD_INPUTS_STATUS)
