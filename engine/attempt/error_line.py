"""The one line of a failed attempt's standard error that says why it failed."""

import re

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.spec.settings import Settings
from mulligan.engine.words import printable, shortened, without_escapes

MOST_ERROR_BYTES = 300

# A bar ends in no newline, so the next message may follow it on its line.
_BAR_BEFORE_TEXT = re.compile(r"^.*\d%\|[^|]*\|[^\]]*\]|^.*\[\d+:\d\d[^\]]*(?:it/s|s/it)[^\]]*\]")
_BAR = re.compile(r"[\u2580-\u259f\u2800-\u28ff]|━━|\[[=#]+>?[ .-]*\]|#{4,} *[\d.]+%|^\W*[\d.]+ ?%\W*$")
_STACK_FRAME = re.compile(
    r'\s+(at |File "|from \S+:\d|\d+: |#\d+ |\.\.\. \d+ |/\S+\.go:\d)|\d+: 0x|-+ Native stack trace'
)
# A compiler's quotation of the source, and its notes.
_EXCERPT = re.compile(
    r"\s*\d* \| |\S+:\d+(:\d+)?: note: |collect2: |\d+ errors? generated|compilation terminated"
)
_LOG_LEVEL = re.compile(r"(\S+ +){0,4}\W?(WARN|WARNING|INFO|DEBUG)\b|(\S+ )?(\w*Warning|warning):")
_EPILOGUE = re.compile(
    r"(note|hint|help|wandb|usage):|Try '.*--help'|Execution halted|Calls: |Node\.js v\d|exit status \d+$"
    r"|g?make(\[\d+\])?: (\*\*\* \[|Leaving)|(\S+: ){0,2}(line \d+: +\d+ )?(Aborted|Killed|Terminated)\b(?!:)"
)
_EXCEPTION = re.compile(r"(Exception in thread |Caused by: |panic: |[\w.$]*(Error|Exception)\b[^ ]*(: |$))")
_COMPLAINT = re.compile(r"\b(error|fatal|fail\w*|cannot|unable|denied|invalid|not found|no such)\b", re.I)
_CREDENTIALS = re.compile(
    r"(://[^\s/:@]*:)[^\s/]+(?=@)"
    r"|(\b(?:Bearer|Basic) )[\w.~+/=-]{12,}"
    r"""|((?:(?:passw(?:or)?d|secret|(?:api|access|secret)[_-]?key)["']? ?[=:] ?"""
    r"""|(?:token|signature|credential)(?:=|["']: ?|: (?=\w{8})))["']?)[^\s"'&,;]+""",
    re.I,
)


def with_error(outcome: Outcome, stderr: str, settings: Settings) -> Outcome:
    if not outcome.failure or settings.omit_error_lines:
        return outcome
    return outcome.but(error=error_line(stderr))


def error_line(stderr: str) -> str | None:
    lines = [line for line in map(_as_last_drawn, without_escapes(stderr).split("\n")) if _has_words(line)]
    if not (telling := _without_noise(lines) or lines):
        return None
    line, has_stack = telling[-1], any(map(_STACK_FRAME.match, lines))
    # Beside a stack, an exception's own line is often followed by advice, or by more of that stack.
    exceptions = [position for position, each in enumerate(telling) if has_stack and _EXCEPTION.match(each)]
    if exceptions and (telling[exceptions[-1]].rstrip().endswith(":") or not _COMPLAINT.search(line)):
        line, *following = telling[exceptions[-1] :]
        line += " " + " ".join(following[:1]) if line.rstrip().endswith(":") else ""
    hidden = _CREDENTIALS.sub(lambda found: f"{found[found.lastindex or 0]}***", " ".join(line.split()))
    return shortened(printable(hidden), MOST_ERROR_BYTES)


def _as_last_drawn(line: str) -> str:
    """Return a line as last drawn, or "" if it only shows progress, as when redrawn with other numbers."""
    *earlier, last = [each for each in line.split("\r") if each.strip()] or [""]
    if earlier and re.sub(r"[\W\d]", "", earlier[-1]) == re.sub(r"[\W\d]", "", last):
        return ""
    last = _BAR_BEFORE_TEXT.sub("", last)
    return "" if _BAR.search(last) and not _EXCEPTION.match(last) else last


def _has_words(line: str) -> bool:
    return any(map(str.isalpha, line))


def _without_noise(lines: list[str]) -> list[str]:
    """Drop warnings, stack frames and the like, together with the lines indented beneath them."""
    kept, is_noise = [], False
    for line in lines:
        is_noise = not _EXCEPTION.match(line) and bool(
            (is_noise and line[0].isspace())
            or any(pattern.match(line) for pattern in (_STACK_FRAME, _EXCERPT, _LOG_LEVEL, _EPILOGUE))
        )
        kept += [] if is_noise else [line]
    return kept
