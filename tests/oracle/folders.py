"""Compares a user's folder with one in which the command was run by hand."""

import os
import stat
from pathlib import Path

from wcmatch import glob

from oracle.examples import LATEST_SET_TIME

# Links can make a cycle.
_DEEPEST = 5


def _facts(path, status):
    if stat.S_ISLNK(status.st_mode):
        return "link", path.readlink()
    if stat.S_ISDIR(status.st_mode):
        return "folder", oct(status.st_mode & 0o777)
    time = status.st_mtime_ns if status.st_mtime < LATEST_SET_TIME else "now"
    return oct(status.st_mode & 0o777), time, path.read_bytes()


def _on_disk(folder):
    """Everything in a folder, by its real path."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return {path: _facts(path, path.lstat()) for path in paths}


def named_outputs(project, patterns):
    """What a program finds if it reads the outputs: links are followed, and a dead one is None."""
    found, flags = {}, glob.GLOBSTAR | glob.DOTGLOB
    unread = [Path(each) for each in glob.glob(patterns, root_dir=project, flags=flags)]
    while unread:
        path = project / (name := unread.pop())
        if len(name.parts) <= _DEEPEST and name not in found and os.path.lexists(path):
            found[name] = _facts(path, path.stat()) if path.exists() else None
            unread += [name / each.name for each in path.iterdir()] if path.is_dir() else []
    return found


class Before:
    """A project, and the big disk beside it, before its job is submitted."""

    def __init__(self, project, patterns):
        self.project, self.patterns = project, patterns
        self.on_disk = _on_disk(project.parent)
        self.outputs = named_outputs(project, patterns)
        self.places_of_outputs = _places(project, self.outputs)


def differences(before, by_hand):
    """The named outputs that differ from those made by hand, and all else that has changed."""
    project, patterns = before.project, before.patterns
    _remove_kept_copies(before)
    got, wanted = named_outputs(project, patterns), named_outputs(by_hand, patterns)
    if _wrote_what_is_no_output(before, by_hand):
        # That may hold the data of what it removed, which therefore stays.
        for name in got.keys() - wanted.keys():
            if name in before.outputs or got[name] in before.outputs.values():
                wanted[name] = got[name]
    wrong = {
        name: (got.get(name), wanted.get(name))
        for name in {*got, *wanted}
        if got.get(name) != wanted.get(name) and not _is_beyond_outputs(name, before, by_hand, wanted)
    }
    now, places = _on_disk(project.parent), before.places_of_outputs | _places(project, got)
    # In the job `disk` is a plain folder, which `**` enters.
    if glob.globmatch("disk/a.txt", patterns, flags=glob.GLOBSTAR):
        places |= _places(project, ["disk/a.txt"])
    above = {each for place in places for each in place.parents}
    new_folders = {each for each in above if before.on_disk.get(each, ["none"])[0] != "folder"}
    others = {*before.on_disk, *now} - places - new_folders
    return wrong | {
        path: (before.on_disk.get(path), now.get(path))
        for path in others
        if before.on_disk.get(path) != now.get(path)
    }


def _remove_kept_copies(before):
    """An ignored file that the job replaced unseen may be kept beside the job's, just as it was."""
    for path in (before.project / "old.tmp", before.project.parent / "big-disk/a.txt"):
        if (copy := path.with_name(f"{path.name}.yours")).exists():
            assert _facts(copy, copy.lstat()) == before.on_disk[path]
            copy.unlink()


def _wrote_what_is_no_output(before, by_hand):
    outputs = _places(by_hand, named_outputs(by_hand, before.patterns))
    return any(
        path.is_file() and not path.is_symlink() and facts[-1] and path not in outputs
        for path, facts in _on_disk(by_hand.parent).items()
        if facts[1:] != before.on_disk.get(before.project.parent / path.relative_to(by_hand.parent), ())[1:]
    )


def _is_beyond_outputs(name, before, by_hand, wanted):
    """A dead link is not kept. A link that no pattern names stays, though the job removed it."""
    for each in (name, *name.parents):
        if (by_hand / each).is_symlink() and not (by_hand / each).exists():
            return True
        if each != name and (before.project / each).is_symlink() and not (by_hand / each).is_symlink():
            return name not in wanted
    return False


def _places(project, names):
    """Where each name is, and where it leads."""
    paths = [project / name for name in names]
    return {Path(os.path.realpath(each)) for each in paths} | {
        Path(os.path.realpath(each.parent), each.name) for each in paths
    }
