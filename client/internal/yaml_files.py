"""Reads YAML and JSON files into a bundle."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.dependency_graph import link
from mulligan.engine.documents.python_job import as_written
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.spec.source import Items, Null, Table, Text

MOST_FILE_BYTES = 16 << 20
MOST_VALUES = 3_000_000
MOST_CHARACTERS = 256 << 20
MOST_DEPTH = 50


Source = str | os.PathLike[str] | Mapping[str, Any]


def read_files(sources: Iterable[Source]) -> Bundle:
    """A mapping is one document."""
    bundle = Bundle()
    for source in sources:
        if isinstance(source, Mapping):
            bundle.add("", Table(as_written(source)))
            continue
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"give a path or a mapping, not a {type(source).__name__}.")
        file = os.fspath(source)
        label = "standard input" if file == "-" else file
        if not (trees := list(parse(label, _read(file)))):
            raise InputError(f"{label}: the file is empty. Check that it was saved, or leave it out.")
        for tree in trees:
            bundle.add(label, tree)
    bundle.raise_errors()
    link(bundle.jobs)
    return bundle


def _read(file: str) -> bytes:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            content = stream.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check the path.") from None
    if len(content) > MOST_FILE_BYTES:
        raise InputError(f"{file}: the file is over the limit of 16 MiB. Split it, or use an array.")
    return content


class _OversizedJobError(Exception):
    pass


class _Composer(Composer):
    """Gives up inside a job that is too large, since parsing the rest of it could take a minute."""

    _job: tuple[int, int] | None = None
    _in_jobs = False

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth == 1:
            self._in_jobs, self._job = getattr(index, "value", None) == "jobs", None
        elif self.depth == 2 and self._in_jobs:
            self._job = self.parser.peek_event().start_mark.line + 1, 0
        node = super().compose_node(parent, index)
        if self._job and isinstance(node, ScalarNode):
            self._job = self._job[0], self._job[1] + len(node.value) + 1
            if self._job[1] > MOST_SPEC_BYTES:
                raise _OversizedJobError(self._job[0])
        return node


def parse(file: str, content: bytes) -> Iterator[object]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    yaml.max_depth = MOST_DEPTH
    yaml.composer.warn_double_anchors = False
    builder = _TreeBuilder(file)
    try:
        for node in yaml.compose_all(content):
            if not isinstance(tree := builder.document(node), Null):
                yield tree
    except _OversizedJobError as error:
        raise InputError(
            f"{file}:{error}: the job is over the limit of 256 KiB. Move data to files."
        ) from None
    except MaxDepthExceededError as error:
        raise _too_deep(file, error.problem_mark.line + 1) from None
    except MarkedYAMLError as error:
        since = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(
            f"{file}:{error.problem_mark.line + 1}: not valid YAML or JSON: {error.problem}{since}. "
            "Check the indentation, and put text that holds ': "
            "' or '#', or starts with '*' or '@', in quotes."
        ) from None
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError(f"{file}:{line}: not text ({error.reason}). Save the file as UTF-8.") from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        raise InputError(f"{file}: not valid YAML 1.2 or JSON: {error}") from None


def _too_deep(file: str, line: int) -> InputError:
    return InputError(
        f"{file}:{line}: values nest over {MOST_DEPTH} deep, or an alias holds itself. Flatten them."
    )


class _TreeBuilder:
    def __init__(self, file: str) -> None:
        self._file = file
        self._values = self._characters = 0

    def document(self, node: Node) -> object:
        values, characters, _ = self._measure(node, {}, 0)
        self._values += values
        self._characters += characters
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise self._error(
                node, "with its aliases written out, the file is too large. Split it, or use an array."
            )
        return self._build(node)

    def _measure(
        self, node: Node, known: dict[int, tuple[int, int, int]], depth: int
    ) -> tuple[int, int, int]:
        """Values, characters and height once aliases are written out, without writing them out."""
        if isinstance(node, ScalarNode):
            return 1, len(node.value), 0
        if depth <= MOST_DEPTH and id(node) not in known:
            children = (
                [each for pair in node.value for each in pair]
                if isinstance(node, MappingNode)
                else node.value
            )
            sizes = [(1, 0, 0)] + [self._measure(child, known, depth + 1) for child in children]
            values, characters, heights = zip(*sizes, strict=True)
            known[id(node)] = sum(values), sum(characters), max(heights) + 1
        if depth > MOST_DEPTH or known[id(node)][2] > MOST_DEPTH:
            raise _too_deep(self._file, node.start_mark.line + 1)
        return known[id(node)]

    def _build(self, node: Node) -> object:
        if isinstance(node, ScalarNode):
            return self._text(node)
        if isinstance(node, MappingNode):
            return self._table(node)
        items = Items(map(self._build, node.value))
        items.line = node.start_mark.line + 1
        return items

    def _text(self, node: ScalarNode) -> Text:
        try:
            # JSON writes an emoji as two escapes, which the parser leaves apart.
            value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._error(node, "an escape gives half a character. Write the character itself.") from None
        text = Null(value) if str(node.tag).endswith(":null") else Text(value)
        text.line = node.start_mark.line + 1
        return text

    def _table(self, node: MappingNode) -> Table:
        table = Table()
        table.line = node.start_mark.line + 1
        merged: list[object] = []
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be text. Put a value that starts with '{' in quotes.")
            key, value = self._text(key_node), self._build(value_node)
            if str(key_node.tag).endswith(":merge"):
                merged += value if isinstance(value, list) else [value]
            elif key in table:
                raise self._error(
                    key_node, f"{key!r} is given twice. Keep one, or part documents with `---`."
                )
            else:
                table[key] = value
        for defaults in merged:
            if not isinstance(defaults, dict):
                raise self._error(node, "`<<` merges mappings only. Point it at one.")
            table.update({key: value for key, value in defaults.items() if key not in table})
        return table

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self._file}:{node.start_mark.line + 1}: {message}")
