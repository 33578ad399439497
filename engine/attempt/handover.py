"""How one job's outputs become another's inputs: the note that says where they are, and their merging."""

import hashlib
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from mulligan.engine import names
from mulligan.engine.attempt.file_list import (
    LIMITS,
    MOST_BYTES,
    MOST_FILES,
    FileEntry,
    FileList,
    stays_inside,
)
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.errors import MulliganError
from mulligan.engine.model import Model
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.index_ranges import indices_in
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.output_patterns import exact_names
from mulligan.engine.spec.producers import Producer
from mulligan.engine.words import printable

# A memo names what a job needs by this much of each digest. Two that begin alike only keep more.
MARK_LENGTH = 12
_TIME_OF_RUN = re.compile(r"-[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:]{8}Z")
_SENT = -1


class HandoverError(MulliganError):
    """Other jobs' outputs are not there, or do not fit in one folder."""


class OutputsNote(Model):
    """A job's note in the store of its outputs, which may be none. The latest attempt's counts."""

    outputs: Outputs | None = None


class Inputs(Model):
    """All that one job's files come from."""

    job: str
    index: int | None = None
    sent: str | None = None
    producers: tuple[Producer, ...] = ()
    working_dir: str = ""
    # What `inputs` names by its path.
    named: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: JobSpec, job: str, index: int | None) -> "Inputs":
        return cls(
            job=job,
            index=index,
            sent=spec.inputs_digest,
            producers=spec.producers,
            working_dir=spec.working_dir or "",
            named=spec.inputs if spec.producers else (),
        )

    def id_of(self, producer: Producer) -> str:
        """Return a producer's id. In a schedule, that is of the same run as this job."""
        if not (named := str(producer.id)).endswith(names.ANY_RUN):
            return named
        return named.removesuffix(names.ANY_RUN) + "".join(_TIME_OF_RUN.findall(self.job)[-1:])

    def jobs_of(self, producer: Producer) -> Iterator[tuple[str, str]]:
        """Yield each job that a producer stands for, with the folder in which its outputs arrive."""
        job, folder = self.id_of(producer), self.folder_of(producer)
        if producer.by_index and self.index is not None:
            yield names.index_id(job, self.index), folder
        elif producer.indices:
            for index in indices_in(producer.indices, 0):
                yield names.index_id(job, index), posixpath.join(folder, str(index))
        else:
            yield job, folder

    def folder_of(self, producer: Producer) -> str:
        folder = posixpath.normpath(posixpath.join(self.working_dir, producer.into))
        return "" if folder == "." else folder


def is_of_a_schedule(job: str) -> bool:
    return bool(_TIME_OF_RUN.search(job))


def notes_of(job: str) -> str:
    """Return the folder of a job's notes. That of an array's job is inside its array's."""
    whole, index = names.split_index_id(job) or (job, None)
    return hashlib.sha256(whole.encode()).hexdigest()[:32] + ("" if index is None else f"/{index}")


def note_name(attempt: AttemptId) -> str:
    """Name an attempt's note, so that the latest sorts last even if an id is used again."""
    return f"{round(attempt.submitted_at.timestamp() * 1000):015}-{attempt.number:09}"


def marks_of(spec: JobSpec, set_run: str) -> list[str]:
    """List what the store must keep of other jobs while this one is open."""
    inputs, others = Inputs(job=set_run), (*spec.producers, *spec.cache_follows)
    return list(dict.fromkeys(_mark_of(each.but(id=inputs.id_of(each))) for each in others))


def marks_of_set(specs: Sequence[JobSpec]) -> list[str]:
    """List what the store must keep while a schedule has these jobs. Their own outputs are their runs'."""
    sent = [spec.inputs_digest[:MARK_LENGTH] for spec in specs if spec.inputs_digest]
    earlier = (each for spec in specs for each in spec.producers if each.digest or each.has_succeeded)
    return list({*sent, *map(_mark_of, earlier)})


def _mark_of(producer: Producer) -> str:
    return (producer.digest or notes_of(str(producer.id)))[:MARK_LENGTH]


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
    whole = (name for name in exact_names(patterns) if name in entries and entries[name].is_folder)
    return FileList(entries=tuple(entries.values()), removed=changed.removed, whole=tuple(whole))


class HandedFiles(NamedTuple):
    """One job's outputs, on their way into another's folder."""

    position: int
    folder: str
    files: FileList


def merged(
    sent: FileList, producers: Sequence[Producer], parts: Iterable[HandedFiles], named: Sequence[str] = ()
) -> FileList:
    """Lay outputs over the sent files, as if their jobs had run there in turn. Parts come in that order."""
    tree = _Tree(sent, producers)
    named = [f"{posixpath.normpath(each)}/" for each in named]
    for position, folder, files in parts:
        for name in (posixpath.join(folder, each) for each in files.whole):
            # What was sent only for lying about there is left from an earlier run of the producer.
            if not any(each.startswith(f"{name}/") for each in named):
                tree.remove_sent(name)
        for name in files.removed:
            tree.remove_if_earlier(posixpath.join(folder, name), position)
        for parent in accumulate(folder.split("/") if folder else (), posixpath.join):
            if not (parent in tree.entries and tree.entries[parent].is_folder):
                tree.put(FileEntry(path=parent, mode=0o755), position)
        for entry in (*files.folders, *files.files, *files.links):
            tree.put(entry.but(path=posixpath.join(folder, entry.path)), position)
    whole = FileList(entries=tuple(tree.entries.values()))
    if len(whole.files) > MOST_FILES or whole.size > MOST_BYTES:
        raise HandoverError(f"together they are over the limit of {LIMITS}")
    return whole


class _Tree:
    def __init__(self, sent: FileList, producers: Sequence[Producer]) -> None:
        self.entries = {each.path: each for each in sent.entries}
        self._sent, self._producers = set(self.entries), producers
        self._made_by: dict[str, int] = {}

    def put(self, entry: FileEntry, position: int) -> None:
        if old := self.entries.get(entry.path):
            if (old.digest, old.target) == (entry.digest, entry.target):
                # A second maker has no say over which is later.
                if not self._is_earlier(entry.path, position):
                    return
            elif rivals := [each for each in self._with_all_in(old) if not self._is_earlier(each, position)]:
                one, other = self._producers[self._made_by[rivals[0]]], self._producers[position]
                raise HandoverError(
                    f"{one.label} and {other.label} both give {printable(entry.path)}. "
                    "Give each a folder, as in {from: NAME, into: DIR}"
                )
            else:
                self.remove_if_earlier(entry.path, position)
        self.entries[entry.path], self._made_by[entry.path] = entry, position

    def remove_if_earlier(self, path: str, position: int) -> None:
        names_there = self._with_all_in(self.entries[path]) if path in self.entries else []
        if all(self._is_earlier(each, position) for each in names_there):
            for name in names_there:
                del self.entries[name]

    def remove_sent(self, path: str) -> None:
        if path in self._sent and path in self.entries:
            for name in set(self._with_all_in(self.entries[path])).difference(self._made_by):
                del self.entries[name]

    def _is_earlier(self, path: str, position: int) -> bool:
        return self._made_by.get(path, _SENT) in (_SENT, position, *self._producers[position].ran_after)

    def _with_all_in(self, entry: FileEntry) -> list[str]:
        inside = (each for each in self.entries if each.startswith(f"{entry.path}/"))
        return [entry.path, *inside] if entry.is_folder else [entry.path]
