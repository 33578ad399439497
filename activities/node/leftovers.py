"""Finds what a node may remove early: ended attempts' scratch, spare checkpoints, and its cache."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.node.dirs import NodeDirs, owner_of
from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json
from mulligan.activities.node.files.container_files import ContainerDir
from mulligan.activities.node.process.forkserver import is_supervised

# The digests of the cached files that this process is fetching or copying.
_PINNED, _PINNED_LOCK = Counter[str](), threading.Lock()


class Leftover(NamedTuple):
    # When its attempt ended, or when it was last used.
    since: float
    path: Path
    # The job that may still want it, for as long as that job is open.
    kept_for: str | None = None
    # It is kept for that job too if `retry` could run it again.
    is_kept_for_retry: bool = False
    # Entered for its removal. It gives False if the thing has come into use.
    guard: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(True)


@contextmanager
def pinned(digests: Iterable[str]) -> Iterator[None]:
    """Keep these files in the cache, whether or not they are there yet."""
    counts = Counter(digests)
    with _PINNED_LOCK:
        _PINNED.update(counts)
    try:
        yield
    finally:
        with _PINNED_LOCK:
            _PINNED.subtract(counts)
            for digest in counts:
                if not _PINNED[digest]:
                    del _PINNED[digest]


@contextmanager
def unless_pinned(cached: Path) -> Iterator[bool]:
    """Say whether a cached file is unused, and keep it so."""
    with ExitStack() as held:
        # A large file takes long to free. While it is open, that waits until the lock is released.
        with suppress(OSError):
            held.callback(os.close, os.open(cached, os.O_RDONLY | os.O_NONBLOCK))
        with _PINNED_LOCK:
            yield cached.name.partition(".")[0] not in _PINNED


def oldest_first(dirs: NodeDirs, root: Path) -> list[Leftover]:
    """List the leftovers in the node's own folder, or in the one that a pilot shares."""
    found = list(_cached(dirs)) if root == dirs.root else []
    if root == dirs.lasting_root:
        for attempt in root.glob("jobs/*/[0-9]*"):
            with suppress(OSError):
                found += _scratch_in(attempt, dirs)
    if root == dirs.root and not dirs.shared:
        for folder in root.glob("jobs/*/checkpoint"):
            with suppress(OSError):
                found += _checkpoint(folder, dirs)
    return sorted(found, key=lambda each: each.since)


def _scratch_in(place: Path, dirs: NodeDirs) -> list[Leftover]:
    job = place.parent
    folder = AttemptDir(dirs.root / "jobs" / job.name / place.name, place)
    if not (paths := folder.work_folders()):
        return []
    if (dirs.live / f"{job.name}-{place.name}.json").exists() or is_supervised(folder):
        return []
    if not folder.result.exists():
        # It is about to start, or its machine restarted, or it is another pilot's.
        since = max(each.lstat().st_mtime for each in place.iterdir())
        return [Leftover(since, each, owner_of(job)) for each in paths]
    is_unsent = folder.unsent.exists() or folder.keeping.exists()
    since = folder.result.stat().st_mtime
    return [Leftover(since, each, owner_of(job) if is_unsent else None) for each in paths]


def _checkpoint(folder: Path, dirs: NodeDirs) -> list[Leftover]:
    """Offer the checkpoint of a job that has ended, unless it is the only copy that a retry would have."""
    if not any(folder.iterdir()):
        return []
    note, results = folder.with_suffix(".json"), list(folder.parent.glob("[0-9]*/result.json"))
    written = [folder.stat().st_mtime, *(each.stat().st_mtime for each in results)]
    # The note says what was stored. It is the last word only if no attempt has ended since.
    is_stored = (
        note.exists()
        and note.stat().st_mtime >= max(written)
        and (read_json(note) or {}).get("isStored", True)
    )

    @contextmanager
    def unless_in_use() -> Iterator[bool]:
        if is_free := not any(dirs.live.glob(f"{folder.parent.name}-*")):
            # With the note left, its files would count as removed by the job.
            note.unlink(missing_ok=True)
        yield is_free

    return [Leftover(max(written), folder, owner_of(folder.parent), not is_stored, unless_in_use)]


def _cached(dirs: NodeDirs) -> Iterator[Leftover]:
    # A name with a dot first is a draft, which is being written.
    for path in dirs.cache.glob("[!.]*"):
        with suppress(OSError):
            if not path.name.startswith("image-"):
                yield Leftover(path.lstat().st_mtime, path, guard=partial(unless_pinned, path))
            elif path.suffix == ".sif":
                yield Leftover(path.lstat().st_mtime, path, guard=partial(_unless_in_container, dirs))


@contextmanager
def _unless_in_container(dirs: NodeDirs) -> Iterator[bool]:
    """Say whether no container runs. One that does may have commands to start from any cached image."""
    yield not any(
        is_supervised(AttemptDir(each.parent))
        for each in dirs.root.glob(f"jobs/*/[0-9]*/{ContainerDir(dirs.root).path.name}")
    )
