"""Reads YAML and JSON files into a bundle. The parser is imported only once there is a file to read."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mulligan.client.internal.files.file_error import FileError
from mulligan.client.internal.files.schedule_checks import note_unknown_zones
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.python_job import as_written
from mulligan.engine.errors import InputError
from mulligan.engine.spec.source import Table
from mulligan.engine.words import printable

MOST_FILE_BYTES = 16 << 20
FILE_ENDINGS = (".yaml", ".yml", ".json")
_SIGN_OF_A_SCRIPT = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff\0)?#\0?!|^#SBATCH", re.MULTILINE)
_KEYS_OF_A_DOCUMENT = {"kind", "jobs", "categories", "errorCategories", "application"}


Source = str | os.PathLike[str] | Mapping[str, Any]
# A function that takes the bundle, the name of a batch script, and its content.
AddScript = Callable[[Bundle, str, bytes], None]


def read_files(sources: Iterable[Source]) -> Bundle:
    bundle = gather_files(sources)
    bundle.raise_errors()
    return bundle


def _refuse_script(bundle: Bundle, label: str, _: bytes) -> None:
    message = "this is a script. Give it to `mulligan submit` or `mulligan run -f`."
    bundle.errors.add_text(label, 1, f"{label}:1: {message}")


def gather_files(sources: Iterable[Source], add_script: AddScript = _refuse_script) -> Bundle:
    """Read files and mappings, one document each, into a bundle. Errors stay in it, as more may be found."""
    bundle = Bundle()
    for source in sources:
        if isinstance(source, Mapping):
            bundle.add("", Table(as_written(source)))
        elif isinstance(source, str | os.PathLike):
            _add_file(bundle, os.fspath(source), add_script)
        else:
            raise InputError(f"give a path or a mapping, not a {type(source).__name__}.")
    bundle.note_broken_links()
    note_unknown_zones(bundle)
    return bundle


def _add_file(bundle: Bundle, file: str, add_script: AddScript) -> None:
    label = "standard input" if file == "-" else printable(file)
    try:
        content = _read(file)
    except FileError as error:
        bundle.errors.add_text(label, error.line, str(error))
        bundle.checker.partly_read_files.add(label)
        return
    (add_script if _is_script(label, content) else _add_documents)(bundle, label, content)


def _is_script(label: str, content: bytes) -> bool:
    """Whether a file is a batch script. YAML may begin the same way, since those lines are comments to it."""
    from mulligan.client.internal.files.yaml_parser import parse

    if label.lower().endswith(FILE_ENDINGS) or not _SIGN_OF_A_SCRIPT.search(content):
        return False
    try:
        first = next(iter(parse(label, content, lambda _: None)), None)
    except FileError:
        return True
    return not (isinstance(first, Table) and _KEYS_OF_A_DOCUMENT & first.keys())


def _add_documents(bundle: Bundle, label: str, content: bytes) -> None:
    from mulligan.client.internal.files.yaml_parser import parse

    def note(error: FileError) -> None:
        bundle.errors.add_text(label, error.line, str(error))

    is_empty = True
    while content:
        try:
            for tree in parse(label, content, note):
                is_empty = False
                bundle.add(label, tree)
            break
        except FileError as error:
            note(error)
            bundle.checker.partly_read_files.add(label)
            is_empty = False
            content = b"" if bundle.errors.is_full else _later_documents(content, error)
    if is_empty:
        note(FileError(label, 0, "the file is empty. Check that it was saved, or leave it out."))


def _later_documents(content: bytes, error: FileError) -> bytes:
    """Return the documents after one that could not be parsed, on the lines where they were."""
    lines = content.splitlines(keepends=True)
    if error.can_skip:
        for position in range(error.line - 1, len(lines)):
            if re.match(rb"---\s", lines[position]):
                # Without its first mark, the rest is always shorter than the whole.
                return b"\n" * position + b"   " + b"".join(lines[position:])[3:]
    return b""


def _read(file: str) -> bytes:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            content = stream.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(printable(file), 0, f"{error.strerror}. Check the path.") from None
    if len(content) > MOST_FILE_BYTES:
        raise FileError(file, 0, "the file is over the limit of 16 MiB. Split it, or use an array.")
    return content
