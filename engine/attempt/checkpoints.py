"""Which files a job's checkpoint holds, when several nodes and attempts have each had a copy.

A job of one replica gets its latest attempt's copy whole. A gang's copies are merged file by file, as if
its nodes shared the folder. For that, each file carries the attempt and time of its last change.
"""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from mulligan.engine.attempt.file_list import FileEntry, FileList, FileName, RelativePath
from mulligan.engine.model import Model

# The digest of a file that has not been sent.
NOT_HASHED = "0" * 64
_LAST_MOMENT = 2**63


class Version(Model):
    """A file, folder or link as an attempt left it, or its removal."""

    entry: FileEntry
    attempt: int
    changed_ns: int = 0
    is_removed: bool = False
    # Where the store has a file's content. Each upload has a key of its own.
    key: RelativePath | None = None
    # Until a gang's file is sent: the version that this node had before.
    earlier: "Version | None" = None

    @property
    def order(self) -> tuple[int, int, str]:
        return self.attempt, self.changed_ns, self.key or ""

    @property
    def is_unsent(self) -> bool:
        return bool(self.entry.digest and not self.key)

    def sent(self, key: str, digest: str) -> Self:
        """Return it as stored. It outranks itself as it was, in case that named a key which is gone."""
        # After a `touch`, a copy of another node's file must still yield to that node's.
        like = self.earlier if self.earlier and self.earlier.entry.digest == digest else self
        entry = self.entry.but(digest=digest)
        return self.but(
            entry=entry, attempt=like.attempt, changed_ns=like.changed_ns + 1, key=key, earlier=None
        )


class Checkpoint(Model):
    """One copy of a checkpoint. This is stored."""

    # The last attempt that changed or stored it.
    attempt: int = 0
    versions: tuple[Version, ...] = ()

    def by_path(self) -> dict[str, Version]:
        return {each.entry.path: each for each in self.versions}

    def stored_keys(self) -> set[str]:
        return {each.key for each in self.versions if each.key}


class Scanned(NamedTuple):
    """What is at a path of a node's folder. Its stamp changes whenever it does."""

    entry: FileEntry
    stamp: str
    changed_ns: int


class LocalCopy(Model):
    """What a node knows of its own copy. This is kept beside the folder."""

    # The last attempt that had the folder.
    user: int = 1
    checkpoint: Checkpoint = Checkpoint()
    stamps: tuple[tuple[FileName, str], ...] = ()
    is_stored: bool = True
    # While this is set, changes to the folder are not the job's.
    is_being_replaced: bool = False

    def with_changes(self, found: Mapping[str, Scanned], *, is_gang: bool) -> Self:
        """Take in what has changed in the folder."""
        versions, stamps = self.checkpoint.by_path(), dict(self.stamps)
        changed = {path for path, each in found.items() if each.stamp != stamps.get(path)}
        if not (changed := changed | stamps.keys() - found.keys()):
            return self
        for path in changed:
            old, new = versions.pop(path, None), found.get(path)
            stamps.pop(path, None)
            if self.is_being_replaced:
                continue
            # A removal's time is unknown, so it yields to another node's write in the same attempt.
            after_old = old.changed_ns + 1 if old and old.attempt == self.user else 0
            if new:
                stamps[path] = new.stamp
                attempt, at = self.user, max(new.changed_ns, after_old)
                if old and _has_same_size_and_time(old.entry, new.entry):
                    # After a `chmod -R`, a copy of another node's file must still yield to that node's.
                    attempt, at = old.attempt, old.changed_ns + 1
                earlier = (old.earlier or old) if old and is_gang and new.entry.digest else None
                versions[path] = Version(entry=new.entry, attempt=attempt, changed_ns=at, earlier=earlier)
            elif is_gang:
                gone = FileEntry(path=path)
                versions[path] = Version(entry=gone, attempt=self.user, changed_ns=after_old, is_removed=True)
        attempt = self.checkpoint.attempt if self.is_being_replaced else self.user
        checkpoint = Checkpoint(attempt=attempt, versions=tuple(versions.values()))
        return self.but(checkpoint=checkpoint, stamps=tuple(stamps.items()), is_stored=False)

    def with_versions(self, new: Iterable[Version]) -> Self:
        versions = self.checkpoint.by_path() | {each.entry.path: each for each in new}
        return self.but(checkpoint=self.checkpoint.but(versions=tuple(versions.values())))

    def to_store(self) -> Checkpoint:
        sent = tuple(each for each in self.checkpoint.versions if not each.is_unsent)
        return Checkpoint(attempt=self.user, versions=sent)


def _has_same_size_and_time(old: FileEntry, new: FileEntry) -> bool:
    return bool(old.digest and new.digest) and (old.size, old.modified_ns) == (new.size, new.modified_ns)


def merge(copies: Sequence[Checkpoint], *, is_gang: bool) -> Checkpoint:
    """Return the checkpoint that these copies amount to. Of one attempt's whole copies, the last counts."""
    latest = max(reversed(copies), key=lambda each: each.attempt, default=Checkpoint())
    if not is_gang:
        return latest
    in_order = sorted((each for copy in copies for each in copy.versions), key=lambda each: each.order)
    return latest.but(versions=tuple({each.entry.path: each for each in in_order}.values()))


def is_superseded(copy: Checkpoint, by: Checkpoint, *, is_gang: bool) -> bool:
    """Whether a copy is of an earlier attempt, and adds nothing."""
    return copy.attempt < by.attempt and merge([copy, by], is_gang=is_gang).by_path() == by.by_path()


def tree_of(checkpoint: Checkpoint) -> dict[str, Version]:
    """Return what the folder is to hold. Of a file and a folder with one name, the later stays."""
    versions = checkpoint.by_path()
    tree: dict[str, Version] = {}
    for each in sorted(versions.values(), key=lambda each: each.order, reverse=True):
        parents, path = [], each.entry.path
        while path := posixpath.dirname(path):
            parents.append(path)
        if each.is_removed or each.entry.path in tree:
            continue
        if all(tree[parent].entry.is_folder for parent in parents if parent in tree):
            tree[each.entry.path] = each
            for parent in (parent for parent in parents if parent not in tree):
                known = versions.get(parent)
                if not known or known.is_removed or not known.entry.is_folder:
                    known = Version(entry=FileEntry(path=parent, mode=0o755), attempt=0)
                tree[parent] = known
    return tree


class ListedCopy(NamedTuple):
    """A copy as releases up to 0.5.0 stored it: all that a replica's node had, changed or not."""

    attempt: int
    rank: int
    listed: FileList


def from_lists(copies: Sequence[ListedCopy], keys: Mapping[str, str], *, is_gang: bool) -> Checkpoint:
    """Work out what each listed copy changed, from what its attempt was given. `keys` are by digest."""
    changes, latest = [], dict[int, ListedCopy]()
    for attempt in sorted({each.attempt for each in copies}):
        earlier = sorted(latest.values(), key=lambda each: each[:2]) if is_gang else []
        given = {entry.path: entry for each in earlier for entry in each.listed.entries}
        for copy in (each for each in copies if each.attempt == attempt):
            latest[copy.rank], left = copy, {entry.path: entry for entry in copy.listed.entries}
            made = [
                Version(
                    entry=entry, attempt=attempt, changed_ns=copy.rank + 1, key=keys.get(entry.digest or "")
                )
                for path, entry in left.items()
                if entry != given.get(path)
            ]
            removed = [
                Version(entry=FileEntry(path=path), attempt=attempt, is_removed=True)
                for path in given.keys() - left.keys()
            ]
            changes.append(Checkpoint(attempt=attempt, versions=(*made, *removed)))
    return merge(changes, is_gang=is_gang)


def from_attempt_number(user: int, noted_ns: int, found: Mapping[str, Scanned]) -> LocalCopy:
    """Describe a folder of which a release up to 0.5.0 noted only the user, after filling or sending it.

    What is older than that note may be a stale copy of another node's file, so it yields to the user's.
    """
    older = {path: each for path, each in found.items() if each.changed_ns <= noted_ns}
    versions = (
        Version(entry=each.entry, attempt=user - 1, changed_ns=_LAST_MOMENT) for each in older.values()
    )
    return LocalCopy(
        user=user,
        checkpoint=Checkpoint(attempt=user if found else 0, versions=tuple(versions)),
        stamps=tuple((path, each.stamp) for path, each in older.items()),
        is_stored=not older,
    )
