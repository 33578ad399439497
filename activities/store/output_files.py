"""Finds a job's outputs: what its patterns match, less what was there before and has not changed."""

import os
import posixpath
import stat
from collections import deque
from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.store.file_lists import ListBuilder, can_be_listed, open_file
from mulligan.activities.store.rights import UserIds, rights_of
from mulligan.engine.attempt.file_list import MOST_LEFT_BEHIND, FileList
from mulligan.engine.attempt.folder_changes import Stamps
from mulligan.engine.errors import InputError
from mulligan.engine.spec.files import STORE_IN_PROJECT
from mulligan.engine.spec.output_patterns import covers, matches_anything
from mulligan.engine.words import first_few, printable

# Unchanged files count too, so this is well above what a job may keep.
_MOST_MATCHES = 1_000_000
_PLACEHOLDERS = ("/.gitkeep", "/.keep", "/.gitignore", "/.DS_Store")
_EVERYWHERE = Path("/")
_DEAD_LINK = "Not kept, as a link to nothing that can be read:"
_SPECIAL = "Not kept, as a pipe, socket or device:"
# A pattern of Mulligan's own may match nothing: a call's reply is a file only if it is large.
_OWN_PATTERNS = ".mulligan-"


class FoundOutputs(NamedTuple):
    listed: FileList
    # What was not kept, and why.
    notes: list[str]


class _Match(NamedTuple):
    # For a link that comes back as its content, this is the target's.
    status: os.stat_result
    stamp: str
    # Set for a link that stays one.
    target: str | None = None
    why_not_kept: str | None = None


def scan(
    root: Path, patterns: Sequence[str], user: UserIds | None = None, within: Path = _EVERYWHERE
) -> Stamps:
    """Stamp what the patterns match. What cannot be read is left out, for `list_outputs` to report.

    A link's stamp is `OWN>TARGET`. A name that ends in a slash is a link that a pattern passes through.
    """
    with rights_of(user):
        search = _Search(root, patterns, {}, within)
    return {name: match.stamp for name, match in search.matches.items()} | search.links_on_the_way


def as_if_changed(
    before: Stamps,
    root: Path,
    patterns: Sequence[str],
    user: UserIds | None = None,
    within: Path = _EVERYWHERE,
) -> Stamps:
    """Spoil the stamps of what the patterns match, so that it is kept, unless one matches anything."""
    matched = scan(root, [each for each in patterns if not matches_anything(each)], user, within)
    return {**before} | {
        name: f"{before[name]}!" for name in matched.keys() & before if not name.endswith("/")
    }


def list_outputs(
    root: Path,
    patterns: Sequence[str],
    user: UserIds | None = None,
    before: Stamps | None = None,
    within: Path = _EVERYWHERE,
) -> FoundOutputs:
    """List what has changed since `scan` gave `before`. A link is followed only to somewhere `within`."""
    before, builder = before or {}, ListBuilder(root, user)
    with rights_of(user):
        search = _Search(root, patterns, before, within)
        if search.errors:
            raise search.errors[0]
        parents = {name: (root / name).stat() for name in search.kept - {"", *search.matches}}
    for name, status in parents.items():
        builder.add(name, status, replaces_link=search.is_relinked(name))
    for name, (status, _, target, _) in search.matches.items():
        if name in search.kept:
            builder.add(name, status, target, replaces_link=not target and search.is_replaced(name))
    removed = list(filter(search.was_removed, before))
    return FoundOutputs(builder.with_digests(removed), search.notes(removed))


def left_behind(before: Stamps, changed: FileList, patterns: Sequence[str]) -> tuple[str, ...]:
    """Name the first files that a job which hands on its outputs would have kept besides."""
    accounted_for = {*changed.removed, *(each.path for each in changed.entries)}
    narrow = [each for each in patterns if not matches_anything(each)]
    files = (name for name, stamp in before.items() if not (name.endswith("/") or _is_of_folder(stamp)))
    unchanged = (name for name in files if name not in accounted_for and not name.endswith(_PLACEHOLDERS))
    matching = (name for name in unchanged if any(covers(each, name) for each in narrow))
    return tuple(sorted(islice(matching, MOST_LEFT_BEHIND)))


def _stamp(status: os.stat_result) -> str:
    """Stamp a file, link or folder. A folder's times would say only that something in it changed."""
    if stat.S_ISDIR(status.st_mode):
        return f"d{status.st_mode:o}"
    return f"f{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _of_link(stamp: str) -> str:
    return stamp.rpartition(">")[0]


def _is_of_folder(stamp: str) -> bool:
    return stamp.rpartition(">")[2].startswith("d")


def _add_with_parents(names: set[str], name: str) -> None:
    while name not in names:
        names.add(name)
        name = posixpath.dirname(name)


class _Search:
    """One pass over what the patterns match. The root's name is the empty one."""

    def __init__(self, root: Path, patterns: Sequence[str], before: Stamps, within: Path) -> None:
        self._root, self._before, self._within = root, before, within
        self.errors: list[Exception] = []
        self.matches: dict[str, _Match] = {}
        # The matches that have changed and can be kept, with the folders above them.
        self.kept: set[str] = set()
        self._name_of_real_path: dict[str, str] = {}
        self._links: deque[tuple[str, os.stat_result]] = deque()
        self._matched_by = {pattern: self._glob(Path(pattern)) for pattern in patterns}
        # `**` enters no link, but it does enter a folder that the job puts in a link's place.
        ways = {way / "*" if way.name == "**" else way for each in patterns for way in Path(each).parents}
        on_the_way = {name for way in ways for name in self._glob(way)}
        self.links_on_the_way = {
            f"{name}/": _stamp((root / name).lstat()) for name in on_the_way if (root / name).is_symlink()
        }
        # What lies beyond a link waits until it is known whether the link stays one.
        matched = {name for names in self._matched_by.values() for name in names}
        for _, names in groupby(sorted(matched, key=self._links_passed), self._links_passed):
            self._add_all(sorted(names))
        if len(self.matches) > _MOST_MATCHES:
            self.errors.append(InputError(f"their patterns match over {_MOST_MATCHES:,} files."))

    def is_relinked(self, name: str) -> bool:
        """Whether the job made, replaced or removed a link of this name."""
        now = (
            _of_link(self.matches[name].stamp)
            if name in self.matches
            else self.links_on_the_way.get(f"{name}/", "")
        )
        return now != (_of_link(self._before.get(name, "")) or self._before.get(f"{name}/", ""))

    def is_replaced(self, name: str) -> bool:
        """Whether the job put another file in a file's place, as `sed -i` does, or relinked the name."""
        old, new = (each.partition(":")[0] for each in (self._before.get(name, ""), self.matches[name].stamp))
        return self.is_relinked(name) or (old.startswith("f") and old != new)

    def was_removed(self, name: str) -> bool:
        """Whether what had this name is gone, also if a folder took a file's place or a file a folder's."""
        for parent in map(str, Path(name).parents):
            # What was beyond a link is still there when the link has gone.
            was_link = _of_link(self._before.get(parent, "")) or f"{parent}/" in self._before
            if was_link and self.is_relinked(parent):
                return False
        if match := self.matches.get(name):
            is_dead_link = match.why_not_kept and _of_link(self._before[name])
            return not is_dead_link and _is_of_folder(self._before[name]) != _is_of_folder(match.stamp)
        # Beyond a link, it may now be listed under another name.
        return not (name.endswith("/") or os.path.lexists(self._root / name))

    def notes(self, removed: Sequence[str]) -> list[str]:
        refused: dict[str, list[str]] = {_DEAD_LINK: [], _SPECIAL: []}
        changed = set(self.kept)
        for name, match in sorted(self.matches.items()):
            if match.why_not_kept and match.stamp != self._before.get(name):
                refused[match.why_not_kept].append(name)
                _add_with_parents(changed, name)
        for name in removed:
            _add_with_parents(changed, name)
        unmatched, untouched = list[str](), list[str]()
        for pattern, names in self._matched_by.items():
            if changed.isdisjoint(names) and not pattern.startswith(_OWN_PATTERNS):
                is_there = any(name in self.matches or not name for name in names)
                (untouched if is_there else unmatched).append(pattern)
        about = {"Nothing matches the output": unmatched, "The job did not change the output": untouched}
        return [f"{what} {first_few(names)}." for what, names in (about | refused).items() if names]

    def _links_passed(self, name: str) -> int:
        return sum(f"{each}/" in self.links_on_the_way for each in Path(name).parents)

    def _add_all(self, names: Sequence[str]) -> None:
        for name in names:
            folder, last = posixpath.split(name)
            is_covered = any(str(each) in self.matches for each in Path(name).parents)
            if not is_covered and self._may_reach(
                real := str(Path(os.path.realpath(self._root / folder), last))
            ):
                self._walk(name, real)
        # Links come last, when it is known which of their targets are kept.
        while self._links and len(self.matches) <= _MOST_MATCHES:
            if (link := self._links.popleft())[0] not in self.matches:
                self._add_link(*link)

    def _glob(self, pattern: Path) -> list[str]:
        if not pattern.parts:
            return [""]
        try:
            return ["/".join(each.relative_to(self._root).parts) for each in self._root.glob(str(pattern))]
        except RecursionError:
            self.errors.append(InputError(f"{printable(str(pattern))} meets folders that nest too deep."))
        except OSError as error:
            self.errors.append(error)
        return []

    def _may_reach(self, real: str) -> bool:
        return Path(real).is_relative_to(self._within) and not Path(real).is_relative_to("/proc")

    def _walk(self, top_name: str, top: str, link_stamp: str = "") -> None:
        """Add a real path and all beneath it, but set links aside. `link_stamp` is of a link to the path."""
        unread = [(top_name, top, link_stamp)]
        while unread and len(self.matches) <= _MOST_MATCHES:
            name, real, link_stamp = unread.pop()
            if name in self.matches or STORE_IN_PROJECT in name.split("/"):
                continue
            try:
                if is_folder := stat.S_ISDIR((status := os.lstat(real)).st_mode):
                    unread += (
                        (posixpath.join(name, each), f"{real}/{each}", "")
                        for each in (path.name for path in Path(real).iterdir())
                    )
            except FileNotFoundError:
                # In a shared folder, other programs' files come and go.
                continue
            except OSError as error:
                self.errors.append(error)
                continue
            if stat.S_ISLNK(status.st_mode):
                self._links.append((name, status))
                continue
            why_not_kept = None if can_be_listed(status) else _SPECIAL
            self._add(name, _Match(status, link_stamp + _stamp(status), why_not_kept=why_not_kept))
            # Each link to one file gets the content. A folder is known from here on, which ends a cycle.
            if (is_folder or not link_stamp) and self._name_of_real_path.get(real) not in self.kept:
                self._name_of_real_path[real] = name

    def _add_link(self, name: str, link: os.stat_result) -> None:
        real, stamp = os.path.realpath(self._root / name), f"{_stamp(link)}>"
        target = self._name_of_real_path.get(real)
        is_new = _stamp(link) != _of_link(self._before.get(name, ""))
        if target is not None and (target in self.kept or not is_new or name.startswith(f"{target}/")):
            relative = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{name}"))
            self._add(name, _Match(link, stamp, relative))
        elif self._may_reach(real) and _can_read(real):
            self._walk(name, real, stamp)
        else:
            self._add(name, _Match(link, stamp, why_not_kept=_DEAD_LINK))

    def _add(self, name: str, match: _Match) -> None:
        if name:
            self.matches[name] = match
            if match.stamp != self._before.get(name) and not match.why_not_kept:
                _add_with_parents(self.kept, name)


def _can_read(real: str) -> bool:
    try:
        (os.scandir(real) if Path(real).is_dir() else open_file(Path(real))).close()
    except OSError:
        return False
    return True
