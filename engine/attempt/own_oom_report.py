"""Recognizes a runtime's own report that it ran out of memory. Supervisors import this."""

import re

# A JVM's deepest stack trace, which follows its report, takes about this much.
SEARCHED_BYTES = 128 << 10
_LAST_WORDS_BYTES = 4096

_STACK_FRAME = re.compile(r"^\s+at .*\n", re.MULTILINE)
# These leave out what more memory does not cure, such as a lack of threads, or of a GPU's memory.
_REPORT = re.compile(
    r"java\.lang\.OutOfMemoryError:? (Java heap space|GC overhead limit|Cannot reserve|Direct buffer)"
    r"|^FATAL ERROR: .*JavaScript heap out of memory"
    r"|Out of Memory Error: "
    r"|^([\w.]+\._Array)?MemoryError\b",
    re.MULTILINE,
)


def reports_oom(stderr: str) -> bool:
    """Whether a command's last words are a report of the JVM, Node, DuckDB or Python that it ran out."""
    return bool(_REPORT.search(_STACK_FRAME.sub("", stderr)[-_LAST_WORDS_BYTES:]))
