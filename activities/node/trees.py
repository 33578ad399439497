"""Measures and removes what jobs leave: at any depth, following no link, and entering no other mount.

`shutil.rmtree` and `rm` both empty a folder that is bind-mounted inside the tree. The supervisor imports this
module, so it uses the standard library alone.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mulligan.engine.attempt.disk import Disk, Space

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_BLOCK_BYTES = 512


class _Entry(NamedTuple):
    # A descriptor of its folder, which is open until the next entry is asked for.
    parent: int
    name: str
    status: os.stat_result


def disk_of(folder: Path) -> Disk:
    """Look at a folder's disk. For a folder that is missing, it is the disk on which it would be made."""
    found = os.statvfs(next(each for each in (folder, *folder.parents) if each.exists()))
    return Disk(
        size=Space(found.f_blocks * found.f_frsize, found.f_files),
        free=Space(found.f_bavail * found.f_frsize, found.f_favail),
    )


def space_of(trees: Iterable[Path]) -> Space:
    """Return what removing the trees would free. What is closed to us, or moves meanwhile, is left out."""
    blocks = inodes = 0
    links = Counter[int]()
    for tree in trees:
        with suppress(OSError):
            for _, _, status in _walk(tree, unlocks=False):
                if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                    links[status.st_ino] += 1
                    if links[status.st_ino] != status.st_nlink:
                        continue
                blocks, inodes = blocks + status.st_blocks, inodes + 1
    return Space(blocks * _BLOCK_BYTES, inodes)


def has_changed_since(trees: Iterable[Path], moment: float) -> bool:
    """Whether anything in the trees was written, made or removed since then, as far as they can be read."""
    for tree in trees:
        with suppress(OSError):
            if any(status.st_ctime >= moment for _, _, status in _walk(tree, unlocks=False)):
                return True
    return False


def remove_tree(tree: Path) -> str | None:
    """Remove all of a tree that can be removed. Return the first obstacle, if anything is left."""
    obstacle = None
    try:
        for parent, name, status in _walk(tree, unlocks=True):
            try:
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)
            except FileNotFoundError:
                continue
            except OSError as error:
                obstacle = obstacle or str(error)
    except OSError as error:
        obstacle = obstacle or str(error)
    return (obstacle or "it is still being written") if os.path.lexists(tree) else None


def _walk(tree: Path, *, unlocks: bool) -> Iterator[_Entry]:
    """Yield a tree's entries, each folder after its content. It keeps one folder open, and no long path."""
    here = os.open(tree.parent, _FOLDER)
    try:
        mount = _mount_of(here)
        # From the top down to `here`: each folder's name, its status, and the names in it yet to be seen.
        way = [("", os.fstat(here), [tree.name])]
        while len(way) > 1 or way[0][2]:
            if not (unseen := way[-1][2]):
                name, status, _ = way.pop()
                here, below = os.open("..", _FOLDER, dir_fd=here), here
                os.close(below)
                if not os.path.samestat(os.fstat(here), way[-1][1]):
                    raise OSError(f"a folder in {tree} was moved meanwhile")
                yield _Entry(here, name, status)
                continue
            try:
                entry = _Entry(here, name := unseen.pop(), os.lstat(name, dir_fd=here))
            except OSError:
                continue
            if stat.S_ISDIR(entry.status.st_mode) and (opened := _enter(entry, mount, unlocks=unlocks)):
                os.close(here)
                here, names = opened
                way.append((name, entry.status, names))
            else:
                yield entry
    finally:
        os.close(here)


def _enter(folder: _Entry, mount: object, *, unlocks: bool) -> tuple[int, list[str]] | None:
    """Open a folder and list it, unless it is closed to us or on another mount."""
    parent, name, status = folder
    is_locked = status.st_uid == os.geteuid() != 0 and status.st_mode & stat.S_IRWXU != stat.S_IRWXU
    with suppress(OSError):
        if unlocks and is_locked and not _is_mounted_on(folder, mount):
            os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    try:
        opened = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    except OSError:
        return None
    with suppress(OSError):
        # Without the right to search it, there would be no way back.
        if _mount_of(opened) == mount and os.path.samestat(os.stat(".", dir_fd=opened), status):
            return opened, os.listdir(opened)  # noqa: PTH208
    os.close(opened)
    return None


def _is_mounted_on(folder: _Entry, mount: object) -> bool:
    if not hasattr(os, "O_PATH"):
        return (folder.status.st_dev, None) != mount
    handle = os.open(folder.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder.parent)
    try:
        return _mount_of(handle) != mount
    finally:
        os.close(handle)


def _mount_of(folder: int) -> tuple[int, bytes | None]:
    """Identify an open folder's mount. The device alone would not tell a bind mount of the same disk."""
    try:
        number = Path(f"/proc/self/fdinfo/{folder}").read_bytes().partition(b"mnt_id:")[2].partition(b"\n")[0]
    except FileNotFoundError:
        number = None
    return os.fstat(folder).st_dev, number
