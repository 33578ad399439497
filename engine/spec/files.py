"""The fields that name a store, and the files that go through it."""

import operator
import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from mulligan.engine.model import Model
from mulligan.engine.spec.base import Argument

S3 = "s3://"
PEOPLE_FOLDER = "people"
# The one file of the list that holds a job's standard input.
STDIN_FILE = "stdin"
# The store of a pool that has a shared disk and no other, in the folder that a job is submitted from.
STORE_IN_PROJECT = ".mulligan-store"
MOST_PATHS = 1_000


class Outputs(Model):
    """The files that a job's latest attempt kept. `digest` names their list in the store."""

    store: str
    digest: str
    files: int
    bytes: int
    # The list that a job gets which takes them, if that is another: see `engine/attempt/merging.py`.
    handed: Annotated[str | None, Field(exclude_if=operator.not_)] = None

    @property
    def lists(self) -> list[str]:
        return [self.digest, self.handed] if self.handed else [self.digest]


def _check_store(location: str) -> str:
    if location.startswith(S3):
        if not re.fullmatch(r"s3://[\w.-]+(/[\w.=-]+)*/?", location, re.ASCII) or "/." in location:
            raise ValueError("write s3://BUCKET or s3://BUCKET/PREFIX. Credentials go in AWS_* variables.")
        return location.rstrip("/")
    if not (folder := location.removeprefix("file://")).startswith("/"):
        raise ValueError(
            f"found {location!r}. Write the full path of a folder that every machine mounts, or s3://BUCKET/PREFIX."
        )
    return posixpath.normpath(folder)


def _check_inside(path: str) -> str:
    if not path:
        raise ValueError("it is empty. Write . for the whole folder.")
    if ".." in path.split("/"):
        raise ValueError(f"{path!r} may lead out of the job's folder. Submit from a folder that holds it.")
    return path


def _check_relative(pattern: str) -> str:
    if pattern.startswith(("/", "~")):
        raise ValueError(
            f"{pattern!r} is outside the job's folder. Write a relative pattern, such as out/*.csv."
        )
    if any("**" in step and step != "**" for step in pattern.split("/")):
        raise ValueError("`**` stands for whole folders. Write it between slashes, as in out/**/*.csv.")
    return pattern


def _check_folder(folder: str) -> str:
    if folder.startswith(("/", "~")):
        raise ValueError(f"{folder!r} is outside the job's folder. Write a relative one, such as data.")
    return folder


StoreLocation = Annotated[Argument, Field(max_length=1000), AfterValidator(_check_store)]
InputPath = Annotated[Argument, Field(max_length=1000), AfterValidator(_check_inside)]
OutputPattern = Annotated[InputPath, AfterValidator(_check_relative)]
InputFolder = Annotated[InputPath, AfterValidator(_check_folder)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def store_of_person(location: str, account: str) -> str:
    """Return the part of a pool's store that is one person's."""
    return f"{location.rstrip('/')}/{PEOPLE_FOLDER}/{account}"


def account_of_store(location: str) -> str | None:
    rest, _, account = location.rpartition("/")
    return account if rest.endswith(f"/{PEOPLE_FOLDER}") else None
