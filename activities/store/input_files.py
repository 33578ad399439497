"""Finds the files that a job's `inputs` stand for."""

import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.store.drafts import DRAFTS
from mulligan.activities.store.earlier_outputs import earlier_outputs
from mulligan.activities.store.file_lists import ListBuilder, can_be_listed
from mulligan.activities.store.ignore_rules import rules_for
from mulligan.engine.attempt.file_list import FileList, stays_inside
from mulligan.engine.errors import InputError
from mulligan.engine.spec.files import STORE_IN_PROJECT
from mulligan.engine.words import first_few, printable

# Tools make these again when they need them. Nobody expects them in a job, so they go without a word.
CACHES = {".git", "__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_TOOLS_FOLDERS = {".hg", ".svn", ".nox", ".tox", ".pixi", ".nextflow", ".snakemake"}
# An environment has one of these, whatever its name. It holds its own full path, and works nowhere else.
_MARKS_OF_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")


class FoundInputs(NamedTuple):
    listed: FileList
    # What was left out that the user may expect the job to have.
    notes: list[str]


def list_inputs(
    root: Path, named: Sequence[str], own_folders: Collection[Path] = (), outputs: Collection[str] = ()
) -> FoundInputs:
    """List a job's inputs. What is named is sent even if it is ignored, and is followed if it is a link.

    `own_folders` are Mulligan's, such as its home and the store, which may lie among the inputs.
    `outputs` are the job's patterns, relative to `root`.
    """
    finder = _InputFinder(root, own_folders)
    names = [finder.add_named(each) for each in named]
    folders = [name for name in dict.fromkeys(names) if (root / name).is_dir()]
    needed = earlier_outputs(root.resolve(), outputs, set(folders)) if folders else set()
    for name in folders:
        finder.add_beneath(name, needed)
    return finder.found()


class _InputFinder:
    def __init__(self, root: Path, own_folders: Collection[Path]) -> None:
        self._root, self._builder = root, ListBuilder(root)
        self._own_folders = {each.resolve() for each in own_folders}
        self._tools_folders: list[str] = []
        self._ignored: list[str] = []

    def add_named(self, written: str) -> Path:
        if not (path := self._root / written).is_relative_to(self._root):
            raise InputError(f"{written} is outside {self._root}. Submit from a folder that holds it.")
        if not path.exists():
            raise InputError(f"there is no {written} in {self._root}.")
        if not can_be_listed(status := path.stat()):
            raise InputError(f"{written} is a pipe, socket or device. Save what it gives in a file first.")
        if (name := path.relative_to(self._root)).parts:
            self._builder.add(str(name), status)
            self._builder.add_parents(str(name))
        return name

    def add_beneath(self, named: Path, needed: set[Path]) -> None:
        """Add what is in a folder. What is `needed` goes even if it is ignored."""
        root, real = self._root.resolve(), (self._root / named).resolve()
        unread = [(named, real, rules_for(real, root), False)]
        while unread:
            folder_name, folder, rules, is_in_ignored = unread.pop()
            for path in sorted(folder.iterdir()):
                name, status = folder_name / path.name, path.lstat()
                is_ignored = is_in_ignored or rules.ignores(path, is_folder=stat.S_ISDIR(status.st_mode))
                if is_ignored and name in needed and not path.resolve().is_relative_to(root):
                    path, status = path.resolve(), path.stat()
                is_folder = stat.S_ISDIR(status.st_mode)
                if path in self._own_folders or not can_be_listed(status) or path.match(DRAFTS):
                    continue
                if path.name in (*CACHES, STORE_IN_PROJECT) and not rules.tracks(path):
                    continue
                if is_ignored and name not in needed:
                    # What the whole project ignores is no surprise.
                    if named.parts:
                        self._ignored.append(str(name))
                elif is_folder and _belongs_to_a_tool(path) and not rules.tracks(path):
                    self._tools_folders.append(str(name))
                else:
                    self._add(str(name), path, status)
                    if is_folder:
                        unread.append((name, path, rules.inside(path), is_ignored))

    def _add(self, name: str, path: Path, status: os.stat_result) -> None:
        target = str(path.readlink()) if stat.S_ISLNK(status.st_mode) else None
        if target and name not in self._builder and not stays_inside(name, target):
            real, root = Path(os.path.realpath(path)), self._root.resolve()
            if not real.is_relative_to(root):
                raise InputError(
                    f"{printable(name)} is a link to outside what is sent. "
                    "Name it as an input of its own, or list it in .gitignore."
                )
            # A full path would lead the job to the user's own file, or to nothing.
            target = os.path.relpath(real, (root / name).parent)
        self._builder.add(name, status, target)

    def found(self) -> FoundInputs:
        listed, notes, root = self._builder.with_digests(), [], self._root.resolve()
        targets = (Path(os.path.realpath(root / each.path)) for each in listed.links)
        linked = [str(each.relative_to(root)) for each in targets if root in each.parents and each.exists()]
        reasons = {"made by tools": self._tools_folders, "ignored": self._ignored, "only linked to": linked}
        for why, names in reasons.items():
            if left_out := sorted({each for each in names if each not in self._builder}):
                notes.append(f"inputs: left out, as {why}: {first_few(left_out)}. To send one, name it.")
        return FoundInputs(listed, notes)


def _belongs_to_a_tool(folder: Path) -> bool:
    return folder.name in _TOOLS_FOLDERS or any((folder / mark).exists() for mark in _MARKS_OF_ENVIRONMENTS)
