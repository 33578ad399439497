"""The files of a job's inputs, outputs or checkpoint. The store has the list and each file by digest."""

import hashlib
import posixpath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mulligan.engine.model import Model
from mulligan.engine.spec.files import Digest

MOST_FILES = 100_000
MOST_BYTES = 20 << 30
MOST_LIST_BYTES = 32 << 20
LIMITS = f"{MOST_FILES:,} files and {MOST_BYTES >> 30} GiB"


def _check_path(path: str) -> str:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} is not a plain relative path")
    return path


class FileEntry(Model):
    """A file, which has a digest; a link, which has a target; or a folder, which has neither."""

    path: Annotated[str, AfterValidator(_check_path)]
    mode: Annotated[int, Field(ge=0, le=0o777)] = 0
    size: Annotated[int, Field(ge=0)] = 0
    digest: Digest | None = None
    target: str | None = None


def stays_inside(link: str, target: str) -> bool:
    """Whether a link stays in its tree. `..` may only come first: after a link it could climb anywhere."""
    steps = [step for step in target.split("/") if step not in ("", ".")]
    climbs = steps.count("..")
    return not posixpath.isabs(target) and steps[:climbs] == [".."] * climbs and climbs <= link.count("/")


class FileList(Model):
    format: Literal[1] = 1
    entries: tuple[FileEntry, ...]

    @model_validator(mode="after")
    def _leads_nowhere_else(self) -> Self:
        folders = {"", *(each.path for each in self.entries if not (each.digest or each.target))}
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
    def size(self) -> int:
        return sum(each.size for each in self.entries)

    def as_bytes(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
