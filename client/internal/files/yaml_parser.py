"""Parses YAML and JSON into trees that remember their lines."""

from collections.abc import Callable, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from mulligan.client.internal.files.file_error import FileError
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import MOST_SPEC_BYTES
from mulligan.engine.spec.source import Items, Null, Table, Text
from mulligan.engine.words import printable

MOST_VALUES = 3_000_000
MOST_CHARACTERS = 256 << 20
MOST_DEPTH = 50


def _raise(error: FileError) -> None:
    raise error


class _OversizedJobError(Exception):
    pass


class _Composer(Composer):
    """A composer that gives up inside a job that is too large, since the rest of it could take a minute."""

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


def parse(file: str, content: bytes, note: Callable[[FileError], None] = _raise) -> Iterator[object]:
    """Yield a file's documents. `note` takes the errors that leave the rest of their document readable."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _Composer
    yaml.max_depth = MOST_DEPTH
    yaml.composer.warn_double_anchors = False
    builder = _TreeBuilder(file, note)
    try:
        for node in yaml.compose_all(content):
            if not isinstance(tree := builder.document(node), Null):
                yield tree
    except _OversizedJobError as error:
        raise FileError(
            file, error.args[0], "the job is over the limit of 256 KiB. Move data to files.", can_skip=True
        ) from None
    except MaxDepthExceededError as error:
        raise _too_deep(file, error.problem_mark.line + 1) from None
    except MarkedYAMLError as error:
        since = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise FileError(
            file,
            error.problem_mark.line + 1,
            f"not valid YAML or JSON: {error.problem}{since}. "
            "Check the indentation, and put text that holds ': "
            "' or '#', or starts with '*' or '@', in quotes.",
            can_skip=True,
        ) from None
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise FileError(file, line, f"not text ({error.reason}). Save the file as UTF-8.") from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        raise FileError(file, 0, f"not valid YAML 1.2 or JSON: {error}") from None


def _too_deep(file: str, line: int) -> InputError:
    return FileError(
        file, line, f"values nest over {MOST_DEPTH} deep, or an alias holds itself. Flatten them."
    )


class _TreeBuilder:
    def __init__(self, file: str, note: Callable[[FileError], None]) -> None:
        self._file, self._note = file, note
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
        """Count a node's values, characters and height with aliases written out, without writing them."""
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
            self._note(self._error(node, "an escape gives half a character. Write the character itself."))
            value = printable(node.value)
        text = Null(value) if str(node.tag).endswith(":null") else Text(value)
        text.line = node.start_mark.line + 1
        return text

    def _table(self, node: MappingNode) -> Table:
        table = Table()
        table.line = node.start_mark.line + 1
        merged: list[object] = []
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                self._note(
                    self._error(key_node, "a key must be text. Put a value that starts with '{' in quotes.")
                )
                continue
            key, value = self._text(key_node), self._build(value_node)
            if str(key_node.tag).endswith(":merge"):
                merged += value if isinstance(value, list) else [value]
            elif key in table:
                self._note(
                    self._error(key_node, f"{key!r} is given twice. Keep one, or part documents with `---`.")
                )
            else:
                table[key] = value
        for defaults in merged:
            if not isinstance(defaults, dict):
                self._note(self._error(node, "`<<` merges mappings only. Point it at one."))
                continue
            table.update({key: value for key, value in defaults.items() if key not in table})
        return table

    def _error(self, node: Node, message: str) -> FileError:
        return FileError(self._file, node.start_mark.line + 1, message)
