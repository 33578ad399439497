"""Recognizes a runtime's own report that it ran out of memory. Supervisors import this."""

import re

# A JVM's deepest stack trace, which follows its report, takes about this much.
SEARCHED_BYTES = 128 << 10
_LAST_WORDS_BYTES = 4096

_STACK_FRAME = re.compile(r"^\s+at .*\n", re.MULTILINE)
# These leave out what more memory does not cure, such as a lack of threads, or of a GPU's memory.
_JVM = (
    r"java\.lang\.OutOfMemoryError:? "
    r"(Java heap space|GC overhead limit|Cannot reserve|Direct buffer|thrown from the Uncaught)"
)
_NODE = r"FATAL ERROR: .*JavaScript heap out of memory"
_DUCKDB = r"Out of Memory Error: "
_PYTHON = r"([\w.]+\._Array)?MemoryError\b"
_REPORT = re.compile(rf"{_JVM}|^{_NODE}|{_DUCKDB}|^{_PYTHON}", re.MULTILINE)
# Only the runtimes that size themselves by a job's limit, in the words that they use as they die.
# Those may follow a progress bar on its line. Indented, they are a pipeline's quote of a task.
_DEATH = re.compile(
    rf'(?<!  )(Exception(:| in thread ".{{0,200}}") {_JVM}|{_NODE})'
    rf"|^([\w.]+OutOfMemoryException: )?{_DUCKDB}",
    re.MULTILINE,
)


def reports_death(lines: bytes | bytearray) -> bool:
    """Whether these lines have a runtime's dying words. All of standard error passes here, so it is quick."""
    is_on_topic = b"OutOfMemory" in lines or b"of memory" in lines or b"of Memory" in lines
    return is_on_topic and bool(_DEATH.search(lines.decode(errors="replace")))


def reports_oom(stderr: str, exit_code: int | None) -> bool:
    """Whether a command's standard error says that the JVM, Node, DuckDB or Python ran out.

    A failure counts only its last words. A shell may exit with 0 after a step has died, as in `java | sort`.
    """
    if exit_code == 0:
        return reports_death(stderr.encode(errors="replace"))
    return bool(_REPORT.search(_STACK_FRAME.sub("", stderr)[-_LAST_WORDS_BYTES:]))
