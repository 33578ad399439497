"""What a job hands on of its files, and how those of several jobs and the sent ones become one folder."""

import glob
import posixpath
import re
from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from mulligan.engine.attempt.file_list import (
    LIMITS,
    MOST_BYTES,
    MOST_FILES,
    MOST_LEFT_BEHIND,
    FileEntry,
    FileList,
    stays_inside,
)
from mulligan.engine.attempt.handover import HandoverError
from mulligan.engine.spec.output_patterns import covers, matches_anything
from mulligan.engine.spec.producers import Producer
from mulligan.engine.words import first_few, printable

_SENT = -1


def to_hand_on(
    changed: FileList, matched: Container[str], inputs: FileList, working_dir: str, patterns: Sequence[str]
) -> FileList:
    """List what the patterns match at a job's end: what it changed, and the `matched` inputs that it left.

    `changed` has all its removals, even those that its user's folder is spared. What the steps before it
    removed or replaced is handed on too, since a later job may meet those files again by another branch.
    """
    start, gone = posixpath.normpath(f"/{working_dir}"), set(changed.removed)

    def from_start(path: str) -> str:
        return posixpath.relpath(f"/{path}", start)

    had = {from_start(each.path): each for each in inputs.entries}
    entries = {each.path: each for each in changed.entries}
    for name, entry in had.items():
        way = list(accumulate(name.split("/"), posixpath.join))
        if name not in matched or name in entries or not gone.isdisjoint(way):
            continue
        is_reachable = all(each in had and entries.get(each, had[each]).is_folder for each in way[:-1])
        if is_reachable and (not entry.target or stays_inside(name, entry.target)):
            entries |= {each: had[each].but(path=each) for each in way if each not in entries}
    gone_before = [
        name
        for name in map(from_start, inputs.removed)
        if name not in entries and name.split("/")[0] not in (".", "..")
        if any(covers(each, name) for each in patterns)
    ]
    now = dict.fromkeys((*gone, *gone_before), "") | {
        name: _version_of(each) for name, each in entries.items()
    }
    versions = {(from_start(name), version) for name, version in inputs.superseded}
    versions |= {(name, _version_of(each)) for name, each in had.items() if not each.is_folder}
    left = (name for name, each in entries.items() if name in had and _are_alike(each, had[name]))
    return FileList(
        entries=tuple(entries.values()),
        removed=(*changed.removed, *gone_before),
        unchanged=(*left, *gone_before),
        superseded=tuple(
            sorted((name, version) for name, version in versions if now.get(name, version) != version)
        ),
        patterns=tuple(each for each in patterns if _may_match_more(each, entries)),
    )


def _version_of(entry: FileEntry) -> str:
    if entry.digest:
        return entry.digest + ("x" if entry.mode & 0o100 else "")
    return f">{printable(entry.target)}" if entry.target else "/"


def _are_alike(one: FileEntry, other: FileEntry) -> bool:
    return _version_of(one) == _version_of(other)


def _may_match_more(pattern: str, entries: Mapping[str, FileEntry]) -> bool:
    exact = entries.get(posixpath.normpath(pattern))
    return exact.is_folder if exact else glob.has_magic(pattern) and not matches_anything(pattern)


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
    superseded = {
        (posixpath.join(folder, name), version)
        for _, folder, files in parts
        for name, version in files.superseded
    }
    for position, folder, files in parts:
        unchanged = set(files.unchanged)
        for name in files.removed:
            (tree.pass_on_removal if name in unchanged else tree.remove)(
                posixpath.join(folder, name), position
            )
        for parent in accumulate(folder.split("/") if folder else (), posixpath.join):
            if not (parent in tree.entries and tree.entries[parent].is_folder):
                tree.put(FileEntry(path=parent, mode=0o755), position)
        for entry in (*files.folders, *files.files, *files.links):
            placed = entry.but(path=posixpath.join(folder, entry.path))
            if entry.path not in unchanged:
                tree.put(placed, position)
            elif (placed.path, _version_of(entry)) not in superseded:
                tree.pass_on(placed, position)
    removed = tree.removed
    settled = {*tree.entries, *removed}
    # Each branch may have gone back to the other's version.
    if unsettled := {name for name, _ in superseded} - settled:
        raise HandoverError(f"the steps before it differ on {printable(min(unsettled))}. Give each an `into`")
    _refuse_strays(tree.only_sent, producers, parts, named)
    _refuse_parts_of_outputs(settled, producers, parts)
    whole = FileList(
        entries=tuple(tree.entries.values()),
        removed=tuple(removed),
        superseded=tuple(sorted(superseded)),
    )
    if len(whole.files) > MOST_FILES or whole.size > MOST_BYTES:
        raise HandoverError(f"together they are over the limit of {LIMITS}")
    return whole


def _refuse_strays(
    sent: Sequence[str], producers: Sequence[Producer], parts: Sequence[HandedFiles], named: Sequence[str]
) -> None:
    """Refuse a file that came with its folder and looks like an output: it may be an old one, or be meant."""
    meant = tuple(f"{posixpath.normpath(each)}/" for each in named)
    # Hidden files, such as .gitkeep, are seldom results.
    doubtful = sorted(each for each in sent if not f"{each}/".startswith(meant) and "/." not in f"/{each}")
    if not doubtful:
        return
    for position, folder, files in parts:
        for pattern in files.patterns:
            if strays := _matching(doubtful, folder, posixpath.normpath(pattern)):
                raise HandoverError(
                    f"{first_few(strays)} came from your folder, and may be left from an earlier run of "
                    f"{producers[position].label}, which keeps {printable(pattern)}. Remove them and retry, "
                    "or name them or their folder in `inputs`"
                )


def _refuse_parts_of_outputs(
    settled: Container[str], producers: Sequence[Producer], parts: Sequence[HandedFiles]
) -> None:
    """Refuse outputs that lack files which a run by hand would find beside them."""
    doubtful = [part for part in parts if part.files.left_behind]
    # What one job of an array left behind, another may have made.
    kept = {(part.position, each.path) for part in parts for each in part.files.entries} if doubtful else ()
    for position, folder, files in doubtful:
        unkept = (name for name in files.left_behind if (position, name) not in kept)
        lacking = [name for name in unkept if posixpath.join(folder, name) not in settled]
        if lacking or len(files.left_behind) >= MOST_LEFT_BEHIND:
            named = first_few(lacking) if lacking else f"{MOST_LEFT_BEHIND:,} files or more"
            raise HandoverError(
                f"the outputs of {producers[position].label} lack {named}, since a job in your "
                "folder keeps only what it changes. Once it has ended, name its files in `inputs` "
                "instead of the job. Or submit both jobs in one file"
            )


def _matching(sorted_names: Sequence[str], folder: str, pattern: str) -> list[str]:
    start, whole = (
        posixpath.join(folder, re.split(r"[*?\[]", pattern)[0]),
        posixpath.join(glob.escape(folder), pattern),
    )
    later = (sorted_names[at] for at in range(bisect_left(sorted_names, start), len(sorted_names)))
    near = takewhile(lambda name: name.startswith(start), later)
    return [name for name in near if covers(whole, name)]


class _Tree:
    def __init__(self, sent: FileList, producers: Sequence[Producer]) -> None:
        self.entries = {each.path: each for each in sent.entries}
        self._producers = producers
        self._made_by: dict[str, int] = {}
        self._removed_by: dict[str, int] = {}
        self._removed_before: dict[str, int] = {}
        # What a producer only passed on. That yields to any other's change, whichever comes first.
        self._unchanged: set[str] = set()

    @property
    def only_sent(self) -> list[str]:
        return [name for name, each in self.entries.items() if not (each.is_folder or name in self._made_by)]

    @property
    def removed(self) -> list[str]:
        return [name for name in (self._removed_by | self._removed_before) if name not in self.entries]

    def put(self, entry: FileEntry, position: int) -> None:
        path, old = entry.path, self.entries.get(entry.path)
        parent = posixpath.dirname(path)
        if not old and not self._ran_after(position, remover := self._removed_by.get(path, _SENT)):
            raise self._clash(remover, position, path)
        if parent and not (parent in self.entries and self.entries[parent].is_folder):
            way = reversed(list(accumulate(parent.split("/"), posixpath.join)))
            changers = (self._removed_by.get(each, self._made_by.get(each)) for each in way)
            raise self._clash(
                next((each for each in changers if each is not None), position), position, parent
            )
        if old and not _are_alike(old, entry):
            self._clear(old, position)
        elif old and not self._yields(path, position):
            # A second maker of the same has no say over which is later.
            return
        self.entries[path], self._made_by[path] = entry, position
        self._unchanged.discard(path)

    def pass_on(self, entry: FileEntry, position: int) -> None:
        path, old = entry.path, self.entries.get(entry.path)
        parent = self.entries.get(posixpath.dirname(path))
        if "/" in path and not (parent and parent.is_folder):
            return
        other = self._made_by.get(path, _SENT) if old else self._removed_by.get(path, _SENT)
        if old and _are_alike(old, entry) and other != _SENT:
            return
        if not self._ran_after(position, other):
            if old and path in self._unchanged:
                raise self._clash(other, position, path)
            return
        self.put(entry, position)
        self._unchanged.add(path)

    def remove(self, path: str, position: int) -> None:
        if path in self.entries:
            self._clear(self.entries[path], position)
        self._removed_by[path] = position

    def pass_on_removal(self, path: str, position: int) -> None:
        """Repeat an earlier step's removal, but not of what another branch may have made since."""
        self._removed_before[path] = position
        there = self._with_all_in(self.entries[path]) if path in self.entries else []
        if all(self._ran_after(position, self._made_by.get(each, _SENT)) for each in there):
            for name in there:
                del self.entries[name]

    def _with_all_in(self, entry: FileEntry) -> list[str]:
        inside = (each for each in self.entries if each.startswith(f"{entry.path}/"))
        return [entry.path, *inside] if entry.is_folder else [entry.path]

    def _clear(self, entry: FileEntry, position: int) -> None:
        for name in self._with_all_in(entry):
            if not self._yields(name, position):
                raise self._clash(self._made_by[name], position, name)
            del self.entries[name]

    def _yields(self, path: str, position: int) -> bool:
        return path in self._unchanged or self._ran_after(position, self._made_by.get(path, _SENT))

    def _ran_after(self, position: int, other: int) -> bool:
        return other in (_SENT, position, *self._producers[position].ran_after)

    def _clash(self, one: int, other: int, path: str) -> HandoverError:
        return HandoverError(
            f"{self._producers[one].label} and {self._producers[other].label} differ on {printable(path)}. "
            "Give each a folder, as in {from: NAME, into: DIR}"
        )
