"""Tells an attempt's outputs from what was there before it, and sends them to the store."""

import glob
from collections.abc import Iterable
from functools import partial

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.process.launch import working_dir_of
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.handover import gather, with_handed, write_note
from mulligan.activities.store.output_files import as_if_changed, left_behind, list_outputs, scan
from mulligan.activities.store.removals import with_safe_removals
from mulligan.activities.store.store import Store, StoredFileError, attempt_key, job_key
from mulligan.activities.store.transfer import send_list, send_outputs
from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.attempt.folder_changes import FolderChanges, Stamps, without_own_changes
from mulligan.engine.attempt.handover import HandoverError, Inputs
from mulligan.engine.attempt.merging import to_hand_on
from mulligan.engine.attempt.messages import AttemptRequest, Outcome
from mulligan.engine.attempt.stored_files import with_outputs
from mulligan.engine.errors import InputError
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.output_patterns import (
    overlap,
    patterns_of,
    shared_folder_of,
)
from mulligan.engine.words import printable

_CHANGES = "changes.json"


class AttemptOutputs:
    def __init__(self, setup: NodeSetup, store: Store, request: AttemptRequest, folder: AttemptDir) -> None:
        self._store, self._id, self._folder = store, request.id, folder
        self._inputs = Inputs.of(request.spec, request.id.job, request.index)
        self._keeps_unchanged = request.spec.keeps_unchanged
        self._root, self._shared_folder = working_dir_of(request, folder), shared_folder_of(request.spec)
        self._patterns = patterns_of(request.spec, request.id.job, request.index)
        self._user = setup.user.ids if setup.user else None

    def reason_to_wait(self, running: Iterable["AttemptOutputs"]) -> str | None:
        """Name another job on this node whose files this one would take for its own, or the other way.

        `running` is in order of arrival. One that came later counts only if it has begun.
        """
        if not self._shared_folder:
            return None
        came_earlier = True
        for other in running:
            came_earlier = came_earlier and other is not self
            is_rival = other._shared_folder and other._id.job != self._id.job
            if is_rival and (came_earlier or other._folder.before.exists()):
                for pattern in other._patterns:
                    if any(overlap(other._in_full(pattern), self._in_full(own)) for own in self._patterns):
                        return f"runs {other._id.job}, which keeps {printable(pattern)} in the same folder."
        return None

    def _in_full(self, pattern: str) -> str:
        return f"{glob.escape(str(self._shared_folder))}/{pattern}"

    def note_start(self) -> None:
        """Note what the patterns match before the job starts. This blocks."""
        if not self._patterns:
            return
        before = scan(self._root, self._patterns, self._user)
        if self._shared_folder:
            # The scan comes first: a replica that has changed anything by then has also written its note.
            self._write_changes(FolderChanges(before=before))
            keys = (
                each.key for each in self._store.listing(job_key(self._id)) if each.key.endswith(_CHANGES)
            )
            changes = (FolderChanges.from_bytes(b"".join(self._store.chunks(key))) for key in keys)
            before = without_own_changes(before, changes)
        if self._keeps_unchanged:
            before = as_if_changed(before, self._root, self._patterns, self._user)
        write_json(self._folder.before, before)

    async def send(self, outcome: Outcome) -> Outcome:
        store, before = self._store, read_json(self._folder.before) or {}
        found = await store.run(partial(list_outputs, self._root, self._patterns, self._user, before))
        changed, inputs = found.listed, FileList(entries=())
        if before and (self._inputs.sent or self._inputs.producers):
            try:
                inputs = await gather(store, self._inputs)
            except (HandoverError, StoredFileError) as error:
                raise InputError(f"{error}.") from None
            found = await store.run(
                partial(with_safe_removals, found, inputs, self._folder.scratch, self._root)
            )
        listed, notes = found
        if self._shared_folder:
            # They are gone from the user's own folder already.
            listed = listed.but(removed=())
            if not outcome.succeeded:
                await store.run(partial(self._note_end, before))
        outputs = await send_outputs(store, self._root, listed, self._user)
        if self._keeps_unchanged or not self._shared_folder:
            hand_on = partial(to_hand_on, changed, before, inputs, self._inputs.working_dir, self._patterns)
            handed = await store.run(hand_on)
        else:
            lacking = await store.run(partial(left_behind, before, changed, self._patterns))
            handed = listed.but(left_behind=lacking)
        noted = outputs = await with_handed(store, outputs, listed, handed)
        if handed.left_behind and not outputs:
            noted = Outputs(store=store.location, digest=await send_list(store, handed), files=0, bytes=0)
        outcome = with_outputs(outcome, outputs, " ".join(notes))
        if outputs or outcome.left_no_outputs:
            await store.run(partial(write_note, store, self._id, noted, is_step=self._keeps_unchanged))
        return outcome

    def _note_end(self, before: Stamps) -> None:
        self._write_changes(FolderChanges(before, scan(self._root, self._patterns, self._user)))

    def _write_changes(self, changes: FolderChanges) -> None:
        self._store.write(attempt_key(self._id, _CHANGES), changes.as_bytes())
