"""The files of a job's inputs, outputs or checkpoint. The store has the list and each file by digest."""

import hashlib
import posixpath
import re
from itertools import accumulate
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from mulligan.engine.model import Model
from mulligan.engine.spec.files import Digest

MOST_FILES = 100_000
MOST_BYTES = 20 << 30
MOST_LIST_BYTES = 32 << 20
MOST_LEFT_BEHIND = 1_000
LIMITS = f"{MOST_FILES:,} files and {MOST_BYTES >> 30} GiB"
_MODES_OF_NEW_FILES = (0o644, 0o664, 0o666)


def _escaped(name: str) -> str:
    """Write each byte that is not UTF-8 as NUL and two hex digits. JSON holds only text, and no name NUL."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\0{ord(byte[0]) & 0xFF:x}", name)


def _unescaped(name: object) -> str:
    if not isinstance(name, str):
        raise ValueError("a name is text")
    return re.sub("\0([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), name)


def _check_path(path: str) -> str:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} is not a plain relative path")
    return path


FileName = Annotated[str, PlainValidator(_unescaped), PlainSerializer(_escaped)]
RelativePath = Annotated[FileName, AfterValidator(_check_path)]


class FileEntry(Model):
    """A file, which has a digest; a link, which has a target; or a folder, which has neither."""

    path: RelativePath
    mode: Annotated[int, Field(ge=0, le=0o777)] = 0
    size: Annotated[int, Field(ge=0)] = 0
    digest: Digest | None = None
    target: FileName | None = None
    modified_ns: int | None = None
    # The job made a link here, or replaced what was here. So it did not write through a link of the user's.
    replaces_link: bool = False

    @property
    def is_folder(self) -> bool:
        return not (self.digest or self.target)


def stays_inside(link: str, target: str) -> bool:
    """Whether a link stays in its tree. `..` may only come first: after a link it could climb anywhere."""
    steps = [step for step in target.split("/") if step not in ("", ".")]
    climbs = steps.count("..")
    return not posixpath.isabs(target) and steps[:climbs] == [".."] * climbs and climbs <= link.count("/")


def mode_in_place_of(old: int, output: FileEntry, sent: FileEntry | None) -> int:
    """Return the mode of an output that replaces a file, which `sent` is if the job had it as an input.

    Writing to a file leaves its mode as it was. A job that never saw the file cannot open it to others.
    """
    old &= 0o777
    if sent and sent.digest:
        return old if output.mode == sent.mode else output.mode
    if output.mode in _MODES_OF_NEW_FILES:
        return old
    may_execute = (old & 0o044) >> 2
    return output.mode & (old | 0o700 | may_execute)


class FileList(Model):
    format: Literal[1] = 1
    entries: tuple[FileEntry, ...]
    # Of outputs: the inputs that their patterns matched, and that the job removed.
    removed: tuple[RelativePath, ...] = ()
    # Of outputs that are handed on: what the job was given and left as it was, the versions of its files
    # that it or a step before it replaced, and its patterns.
    unchanged: tuple[RelativePath, ...] = ()
    superseded: tuple[tuple[RelativePath, str], ...] = ()
    patterns: tuple[str, ...] = ()
    # Of a job that ran in its user's folder: the first files that its patterns match and it did not keep.
    left_behind: tuple[RelativePath, ...] = ()

    @model_validator(mode="after")
    def _leads_nowhere_else(self) -> Self:
        folders = {"", *(each.path for each in self.entries if each.is_folder)}
        if len({each.path for each in self.entries}) < len(self.entries):
            raise ValueError("a path is listed twice")
        for each in self.entries:
            if posixpath.dirname(each.path) not in folders:
                raise ValueError(f"{each.path!r} is not in a listed folder")
            if each.target and not stays_inside(each.path, each.target):
                raise ValueError(f"the link {each.path!r} leads outside")
        return self

    @property
    def files(self) -> list[FileEntry]:
        return [each for each in self.entries if each.digest]

    @property
    def folders(self) -> list[FileEntry]:
        """The folders, each before those in it."""
        return sorted((each for each in self.entries if each.is_folder), key=lambda each: each.path)

    @property
    def links(self) -> list[FileEntry]:
        return [each for each in self.entries if each.target]

    @property
    def replaced(self) -> tuple[str, ...]:
        """Those of the removed names that are in an entry's way, as a folder is in a file's."""
        taken = {each.path for each in self.entries}.intersection(self.removed)
        return tuple(
            name for name in self.removed if not taken.isdisjoint(accumulate(name.split("/"), "{}/{}".format))
        )

    @property
    def size(self) -> int:
        return sum(each.size for each in self.entries)

    def as_bytes(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


def changes_between(old: FileList, new: FileList) -> dict[str, list[str]]:
    """Name the files and links that differ in more than their times, by what happened to them."""
    before, after = (
        {each.path: (each.digest, each.target, each.mode) for each in listed.entries if not each.is_folder}
        for listed in (old, new)
    )
    changes = {
        "changed": {name for name in before.keys() & after.keys() if before[name] != after[name]},
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
    }
    return {what: sorted(paths) for what, paths in changes.items() if paths}


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
