"""What a job hands on of its files, and how those of several jobs and the sent ones become one folder."""

import glob
import posixpath
import re
from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate, islice, takewhile
from operator import methodcaller
from typing import NamedTuple

from mulligan.engine.attempt.file_list import (
    LIMITS,
    MOST_BYTES,
    MOST_FILES,
    FileEntry,
    FileList,
    stays_inside,
)
from mulligan.engine.attempt.handover import HandoverError
from mulligan.engine.spec.output_patterns import overlap
from mulligan.engine.spec.producers import Producer
from mulligan.engine.words import first_few, printable

_SENT = -1


def to_hand_on(
    changed: FileList, matched: Container[str], inputs: FileList, working_dir: str, patterns: Sequence[str]
) -> FileList:
    """List what the patterns match at a job's end: what it changed, and the `matched` inputs that it left.

    `changed` has all its removals, even those that its user's folder is spared.
    """
    start, gone = posixpath.normpath(f"/{working_dir}"), set(changed.removed)
    had = {posixpath.relpath(f"/{each.path}", start): each for each in inputs.entries}
    entries = {each.path: each for each in changed.entries}
    for name, entry in had.items():
        way = list(accumulate(name.split("/"), posixpath.join))
        is_left = name in matched and name not in entries and gone.isdisjoint(way)
        if not is_left or not all(
            each in had and entries.get(each, had[each]).is_folder for each in way[:-1]
        ):
            continue
        if not entry.target or stays_inside(name, entry.target):
            entries |= {each: had[each].but(path=each) for each in way if each not in entries}
    unchanged = (
        name
        for name, each in entries.items()
        if not each.is_folder and name in had and _are_alike(each, had[name])
    )
    return FileList(
        entries=tuple(entries.values()),
        removed=changed.removed,
        unchanged=tuple(unchanged),
        patterns=tuple(each for each in patterns if _start_of(each) and _may_match_more(each, entries)),
    )


def _are_alike(one: FileEntry, other: FileEntry) -> bool:
    return (one.digest, one.target) == (other.digest, other.target)


def _start_of(pattern: str) -> str:
    """Return the plain text that a pattern begins with. One with none, such as `*.json`, claims no name."""
    return re.split(r"[*?\[]", posixpath.normpath(pattern))[0].removesuffix(".")


def _may_match_more(pattern: str, entries: Mapping[str, FileEntry]) -> bool:
    exact = entries.get(posixpath.normpath(pattern))
    return exact.is_folder if exact else glob.has_magic(pattern)


class HandedFiles(NamedTuple):
    """One job's outputs, on their way into another's folder."""

    position: int
    folder: str
    files: FileList


def merged(
    sent: FileList, producers: Sequence[Producer], parts: Sequence[HandedFiles], named: Sequence[str] = ()
) -> FileList:
    """Lay outputs over the sent files, as if their jobs had run there in turn. Parts come in that order."""
    tree = _Tree(sent, producers)
    for position, folder, files in parts:
        for name in files.removed:
            tree.remove(posixpath.join(folder, name), position)
        for parent in accumulate(folder.split("/") if folder else (), posixpath.join):
            if not (parent in tree.entries and tree.entries[parent].is_folder):
                tree.put(FileEntry(path=parent, mode=0o755), position)
        unchanged = set(files.unchanged)
        for entry in (*files.folders, *files.files, *files.links):
            placed = entry.but(path=posixpath.join(folder, entry.path))
            tree.put(placed, position, is_unchanged=entry.path in unchanged)
    _refuse_strays(tree.only_sent, producers, parts, named)
    whole = FileList(entries=tuple(tree.entries.values()))
    if len(whole.files) > MOST_FILES or whole.size > MOST_BYTES:
        raise HandoverError(f"together they are over the limit of {LIMITS}")
    return whole


def _refuse_strays(
    sent: Sequence[str], producers: Sequence[Producer], parts: Sequence[HandedFiles], named: Sequence[str]
) -> None:
    """Refuse a file that came with its folder and looks like an output: it may be an old one, or be meant."""
    meant = tuple(f"{posixpath.normpath(each)}/" for each in named)
    doubtful = sorted(each for each in sent if not f"{each}/".startswith(meant))
    for position, folder, files in parts if doubtful else ():
        for pattern in files.patterns:
            start, whole = (
                posixpath.join(folder, _start_of(pattern)),
                posixpath.join(glob.escape(folder), pattern),
            )
            near = takewhile(
                methodcaller("startswith", start), islice(doubtful, bisect_left(doubtful, start), None)
            )
            if strays := [each for each in near if overlap(whole, glob.escape(each))]:
                raise HandoverError(
                    f"{first_few(strays)} came from your folder, and may be left from an earlier run of "
                    f"{producers[position].label}, which keeps {printable(pattern)}. Remove them and retry, "
                    "or name their folder in `inputs`"
                )


class _Tree:
    def __init__(self, sent: FileList, producers: Sequence[Producer]) -> None:
        self.entries = {each.path: each for each in sent.entries}
        self._producers = producers
        self._made_by: dict[str, int] = {}
        self._removed_by: dict[str, int] = {}
        # What a producer only passed on. That yields to any other's change, whichever ran first.
        self._unchanged: set[str] = set()

    @property
    def only_sent(self) -> list[str]:
        return [name for name, each in self.entries.items() if not (each.is_folder or name in self._made_by)]

    def put(self, entry: FileEntry, position: int, *, is_unchanged: bool = False) -> None:
        path, old = entry.path, self.entries.get(entry.path)
        changer = (
            self._made_by.get(path) if old and path not in self._unchanged else self._removed_by.get(path)
        )
        if (
            is_unchanged
            and changer is not None
            and (not self._ran_after(position, changer) or (old and _are_alike(old, entry)))
        ):
            return
        if old and not _are_alike(old, entry):
            yielding = () if is_unchanged else self._unchanged
            for name in self._with_all_in(old):
                if name not in yielding and not self._ran_after(position, self._made_by.get(name, _SENT)):
                    one, other = self._producers[self._made_by[name]], self._producers[position]
                    raise HandoverError(
                        f"{one.label} and {other.label} both give {printable(path)}. "
                        "Give each a folder, as in {from: NAME, into: DIR}"
                    )
                del self.entries[name]
        elif (
            old
            and path not in self._unchanged
            and not self._ran_after(position, self._made_by.get(path, _SENT))
        ):
            # A second maker of the same has no say over which is later.
            return
        self.entries[path], self._made_by[path] = entry, position
        (self._unchanged.add if is_unchanged else self._unchanged.discard)(path)

    def remove(self, path: str, position: int) -> None:
        self._removed_by[path] = position
        there = self._with_all_in(self.entries[path]) if path in self.entries else []
        if all(
            each in self._unchanged or self._ran_after(position, self._made_by.get(each, _SENT))
            for each in there
        ):
            for name in there:
                del self.entries[name]

    def _ran_after(self, position: int, other: int) -> bool:
        return other in (_SENT, position, *self._producers[position].ran_after)

    def _with_all_in(self, entry: FileEntry) -> list[str]:
        inside = (each for each in self.entries if each.startswith(f"{entry.path}/"))
        return [entry.path, *inside] if entry.is_folder else [entry.path]
