"""The copies of one job's checkpoint in the store. Every call blocks.

Their files are in the job's own folder and not among those kept by digest, which any job may come to share.
So one that is superseded can go at once.
"""

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from mulligan.activities.store.store import KEPT, Store, StoredFileError, attempt_key, file_key, job_key
from mulligan.activities.store.transfer import TransferProgress, read_list
from mulligan.activities.tasks import logging_failures
from mulligan.engine.attempt.checkpoints import (
    Checkpoint,
    ListedCopy,
    Version,
    from_lists,
    is_superseded,
    merge,
)
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.stored_files import Kept

# What is stored depends on these names.
_COPY, _FILES = "checkpoint.json", "checkpoint/"


class InStore(NamedTuple):
    copies: dict[str, Checkpoint]
    # All that the job's folder holds.
    keys: set[str]


class CheckpointCopies:
    def __init__(self, store: Store, attempt: AttemptId, *, is_gang: bool) -> None:
        self._store, self._attempt, self._is_gang = store, attempt, is_gang

    def read(self) -> InStore:
        keys, copies = {each.key for each in self._store.listing(job_key(self._attempt))}, {}
        for key in sorted(key for key in keys if key.endswith(f"/{_COPY}")):
            with logging_failures(f"Could not read {key}", StoredFileError, ValueError):
                copies[key] = Checkpoint.model_validate_json(b"".join(self._store.chunks(key)))
        return InStore(copies, keys)

    def read_all(self) -> list[Checkpoint]:
        """Read the copies, with what releases up to 0.5.0 stored as the first."""
        found, listed = self.read(), []
        for key in sorted(key for key in found.keys if key.endswith(KEPT)):
            with logging_failures(f"Could not read {key}", StoredFileError, ValueError):
                if (kept := Kept.model_validate_json(self._store.read_small(key))).checkpoint:
                    listed.append(
                        ListedCopy(kept.attempt, kept.rank, read_list(self._store, kept.checkpoint))
                    )
        digests = {str(entry.digest) for each in listed for entry in each.listed.files}
        keys = {digest: file_key(digest) for digest in digests}
        return [from_lists(listed, keys, is_gang=self._is_gang), *found.copies.values()]

    def lacking(self, checkpoint: Checkpoint, found: InStore) -> list[Version]:
        """Return the files that were sent, and have been removed since."""
        folder = f"{job_key(self._attempt)}/"
        return [
            each
            for each in checkpoint.versions
            if each.key and each.key.startswith(folder) and each.key not in found.keys
        ]

    def send(self, version: Version, content: Iterator[bytes], progress: TransferProgress) -> Version:
        hashed = hashlib.sha256()

        def chunks() -> Iterator[bytes]:
            for chunk in content:
                hashed.update(chunk)
                progress.add(len(chunk))
                yield chunk

        self._store.write(key := attempt_key(self._attempt, _FILES + os.urandom(12).hex()), chunks())
        return version.sent(key, hashed.hexdigest())

    def publish(self, copy: Checkpoint, before: InStore) -> bool:
        """Store a copy whose files are sent, and remove what it supersedes. Return whether it is whole."""
        store, own = self._store, attempt_key(self._attempt, _COPY)
        store.sync(sorted(copy.stored_keys() - before.keys))
        store.write(own, copy.model_dump_json(exclude_defaults=True).encode())
        store.sync([own])
        now = self.read()
        merged = merge(list(now.copies.values()), is_gang=self._is_gang)
        # A file that no copy names yet may be one that another node is about to name.
        named = {
            key for each in (*before.copies.values(), *now.copies.values()) for key in each.stored_keys()
        }
        own_files = attempt_key(self._attempt, _FILES)
        store.remove(
            key for key in now.keys - merged.stored_keys() if key in named or key.startswith(own_files)
        )
        store.remove(
            key for key, each in now.copies.items() if is_superseded(each, copy, is_gang=self._is_gang)
        )
        return copy.stored_keys().isdisjoint(each.key for each in self.lacking(merged, now))
