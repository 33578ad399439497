"""Says which files are ignored. In a checkout git decides, and elsewhere `.gitignore` files do."""

import os
import re
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wcmatch import glob

from mulligan.engine.errors import InputError
from mulligan.engine.words import printable, shortened

# Git sets these for a hook. They would put its repository in the place of each submodule's.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_AS_IN_GIT = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


def _git(folder: Path, *arguments: str, may_say_no: bool = False) -> subprocess.CompletedProcess[bytes]:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise InputError(
            f"{printable(str(folder))} is in a git checkout, so git must say which files belong. Install git."
        ) from None
    if done.returncode and not may_say_no:
        said = printable(shortened(" ".join(os.fsdecode(done.stderr).split()), 1000))
        raise InputError(f"git cannot say which files of {printable(str(folder))} belong: {said}")
    return done


def _git_ignores(folder: Path, name: str) -> bool:
    return not _git(folder, "check-ignore", "--quiet", "--no-index", f"./{name}", may_say_no=True).returncode


def _is_top_of_checkout(folder: Path) -> bool:
    """Whether a folder has a repository. A copy of a worktree has a `.git` that leads to none."""
    return (folder / ".git").exists() and not _git(
        folder, "rev-parse", "--resolve-git-dir", ".git", may_say_no=True
    ).returncode


class Checkout:
    """What git says of one folder of a checkout, and of all beneath it."""

    def __init__(self, top: Path, folder: Path) -> None:
        def lines(*command: str) -> list[str]:
            return os.fsdecode(_git(folder, *command).stdout).split("\0")[:-1]

        self._tracked = {folder / each for each in lines("ls-files", "-z")}
        folders = {each.parent for each in self._tracked}
        self._tracked.update(folders, *(each.parents for each in folders))
        # Only `status` tells a folder that is ignored from one that holds only ignored files.
        status = lines(
            "status",
            "--porcelain",
            "-z",
            "--ignored=matching",
            "-uall",
            "--ignore-submodules",
            "--no-renames",
            ".",
        )
        self._ignored = {top / each.removeprefix("!! ") for each in status if each.startswith("!! ")}

    def inside(self, folder: Path) -> "IgnoreRules":
        return Checkout(folder, folder) if _is_top_of_checkout(folder) else self

    def ignores(self, path: Path, *, is_folder: bool) -> bool:
        return path in self._ignored

    def tracks(self, path: Path) -> bool:
        return path in self._tracked


class _Pattern(NamedTuple):
    folder: Path
    matcher: "glob.WcMatcher[str]"
    only_folders: bool
    ignores: bool
    only_hidden: bool = False


class IgnoreFiles(NamedTuple):
    """The patterns of each `.gitignore` that applies to a folder outside any checkout, outermost first."""

    patterns: tuple[_Pattern, ...] = ()

    def inside(self, folder: Path) -> "IgnoreRules":
        return Checkout(folder, folder) if _is_top_of_checkout(folder) else self.with_file_of(folder)

    def with_file_of(self, folder: Path) -> "IgnoreFiles":
        if not (file := folder / ".gitignore").is_file():
            return self
        lines = file.read_text("utf-8-sig", "surrogateescape").split("\n")
        return IgnoreFiles((*self.patterns, *filter(None, (_pattern_in(line, folder) for line in lines))))

    def ignores(self, path: Path, *, is_folder: bool) -> bool:
        for each in reversed(self.patterns):
            applies = (is_folder or not each.only_folders) and (path.name[0] == "." or not each.only_hidden)
            if applies and each.matcher.match(str(path.relative_to(each.folder))):
                return each.ignores
        return False

    def sparing(self, folder: Path) -> "IgnoreFiles":
        """Drop the patterns that ignore this folder. The others now keep out only such files as `.env`."""
        others = (each for each in self.patterns if not IgnoreFiles((each,)).ignores(folder, is_folder=True))
        return IgnoreFiles(tuple(each._replace(only_hidden=True) for each in others))

    def tracks(self, path: Path) -> bool:
        return False


IgnoreRules = Checkout | IgnoreFiles


def _pattern_in(line: str, folder: Path) -> _Pattern | None:
    """Read a line of a `.gitignore`. As in git, one with a stray backslash or an open `[` matches nothing."""
    written = re.fullmatch(r"(?!#)(!?+)((?:\\.|\[[!^]?+\]?+(?:\\.|[^\\\]])*\]|[^\\\[])+?)(/?) *", line)
    if not written:
        return None
    negation, pattern, slash = written.groups()
    pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    # In git, `a/**` matches what is in the folder, and not the folder itself.
    pattern += "/*" if pattern.endswith("/**") else ""
    return _Pattern(folder, glob.compile(pattern, flags=_AS_IN_GIT), bool(slash), not negation)


def ignores_new_file(root: Path) -> Callable[[Path], bool]:
    """Return a test of whether a file of some name would be left out of `root`, if it were made."""
    own_rules = cache(lambda: rules_for(root, root))

    @cache
    def is_ignored(name: Path, is_folder: bool = False) -> bool:
        if not name.parts:
            return False
        if is_ignored(name.parent, is_folder=True):
            return True
        if isinstance(rules := own_rules(), Checkout):
            return _git_ignores(root, str(name))
        for folder in reversed(name.parents[:-1]):
            rules = rules.with_file_of(root / folder)
        return rules.ignores(root / name, is_folder=is_folder)

    return is_ignored


def rules_for(folder: Path, root: Path) -> IgnoreRules:
    """Return the rules inside a folder that was named as an input. Both paths are free of links.

    Naming a folder that is ignored asks for it, and for the data in it that git would never have sent.
    """
    top = next(filter(_is_top_of_checkout, (folder, *folder.parents)), None)
    if top and top != folder:
        checkout = Checkout(top, folder)
        if not _git_ignores(folder.parent, folder.name) or (folder == root and checkout.tracks(folder)):
            return checkout
    if top == folder:
        return Checkout(top, top)
    rules = IgnoreFiles()
    for each in reversed((folder, *folder.parents)):
        if each == folder or each.is_relative_to(top or root):
            is_ignored = rules.ignores(each, is_folder=True)
            rules = (rules.sparing(each) if is_ignored else rules).with_file_of(each)
    return rules
