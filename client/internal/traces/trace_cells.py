"""Reads the values in a trace's cells, with a decimal point or a decimal comma."""

import re
from datetime import UTC, datetime

from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.quantities import MEBIBYTE, parse_memory

UNMEASURED = ("", "-")
_LARGEST_NUMBER = 1e12
_RAMP_STEPS = 20
_SERIAL_OF_2000, _SERIAL_OF_2100, _MOST_TRACE_DAYS = 36_526, 73_051, 1_000
_MARKED_NUMBER = re.compile(r"\d*[.,][\d.,]*", re.ASCII)
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[ \xa0\u202f](?=\d{3}(?!\d|ms))")
# A number whose mark may be a decimal one, or set the thousands apart.
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


def decimal_marks_in(text: str) -> set[str]:
    """Return the decimal marks that the text proves. 1,234 and 1.234 prove none."""
    return {
        next((mark for mark, grouped in _GROUPED.items() if grouped.fullmatch(number)), None)
        or ("," if "," in number else ".")
        for number in _MARKED_NUMBER.findall(text)
        if not _EITHER.fullmatch(number)
    }


class Numbers:
    def __init__(self, proven_marks: set[str], separator: str) -> None:
        self._proven = next(iter(proven_marks)) if len(proven_marks) == 1 else None
        # Spreadsheets separate with semicolons where the comma is the decimal mark.
        self._comma_is_likely = separator == ";"

    def number(self, text: str) -> float:
        plain = self._plain(text)
        is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", plain, re.ASCII)
        if not is_number or float(plain) > _LARGEST_NUMBER:
            raise ValueError(
                f"{text!r} is not a number of zero or more, or is far too large. Write it like 78.3."
            )
        return float(plain)

    def memory(self, text: str) -> int:
        return 0 if text in UNMEASURED else parse_memory(self._plain(text))

    def request(self, text: str) -> int:
        if 0 < (size := self.memory(text)) < MEBIBYTE:
            raise ValueError(f"no job runs in {size} bytes. Write bytes, or give a unit, as in 8Gi.")
        return size

    def nextflow_time(self, text: str) -> float:
        """Parse a Nextflow duration into seconds. A raw trace counts milliseconds."""
        if text in UNMEASURED:
            return 0
        return self.number(text) / 1000 if text[-1].isdecimal() else parse_duration(self._plain(text))

    def cpus(self, text: str) -> float:
        if not (cpus := 1 if text in UNMEASURED else self.number(text)):
            raise ValueError("no job runs on 0 cpus. Write it like 2 or 0.5.")
        return cpus

    def start(self, text: str) -> float:
        return moment(text) if text in UNMEASURED or ":" in text else self.number(text)

    def ramp(self, text: str) -> tuple[float, ...]:
        shares = [] if text in UNMEASURED else [self.number(each) for each in text.split()]
        if shares and (len(shares) != _RAMP_STEPS or shares != sorted(shares) or shares[-1] > 1):
            raise ValueError(f"it is not {_RAMP_STEPS} rising shares from 0 to 1, with spaces between them.")
        return tuple(shares)

    def _plain(self, text: str) -> str:
        return _MARKED_NUMBER.sub(lambda found: self._with_point(found[0]), _THOUSANDS_SPACE.sub("", text))

    def _with_point(self, number: str) -> str:
        mark = next(iter(decimal_marks_in(number)), self._proven)
        if not mark and "," in number and not self._comma_is_likely:
            raise ValueError(
                f"{number!r} may be {number.replace(',', '.')} or {number.replace(',', '')}. "
                "Write the one that you mean."
            )
        mark = mark or ("," if "," in number else ".")
        if _GROUPED[mark].fullmatch(number):
            number = number.replace("." if mark == "," else ",", "")
        return number.replace(mark, ".")


def are_serial_dates(starts: list[float]) -> bool:
    """Whether numbers look like a spreadsheet's dates, which count days from 1900, and not like seconds."""
    if len(set(starts)) < 2:
        return False
    first, last = min(starts), max(starts)
    return first >= _SERIAL_OF_2000 and last < _SERIAL_OF_2100 and last - first <= _MOST_TRACE_DAYS


def name(text: str) -> str:
    if not text:
        raise ValueError("it is empty. Name the job's kind.")
    return text


def sortable_moment(text: str) -> str:
    """Check that a time is in one of Nextflow's own two forms, which both sort as text."""
    if text not in UNMEASURED and not re.fullmatch(r"\d{13}|\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*", text):
        raise ValueError(
            f"{text!r} is not like 2026-01-31 09:00:00. Use Nextflow's own file, "
            "or drop start and submit to keep this order."
        )
    return text


def moment(text: str) -> float:
    """Parse a time into seconds since 1970. With no zone it is UTC, so that every machine reads it alike."""
    if text in UNMEASURED:
        raise ValueError("the row has none. Give every row one.")
    if text.isdecimal():
        return int(text) / 1000
    try:
        read = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not like 2026-01-31 09:00:00.") from None
    return read.replace(tzinfo=read.tzinfo or UTC).timestamp()
