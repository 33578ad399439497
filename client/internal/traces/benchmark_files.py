"""Reads one of Snakemake's benchmark files: a table or JSON lines, plain or extended."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from mulligan.client.internal.traces.trace_cells import Numbers, decimal_marks_in
from mulligan.client.internal.traces.trace_table import Line, TraceTable, opened
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.spec.quantities import MEBIBYTE

# A header's underscores do not matter, and sacct has a MaxRSS too, so `max_rss` is known as `maxrss`.
_NEEDED = {"s", "maxrss"}
_NAMING = ("rule_name", "jobid", "wildcards")
_KNOWN = (*_NEEDED, *_NAMING, "threads", "resources")
_UNMEASURED = ("", "-", "na", "n/a", "#n/a", "nan", "none")
_BEGINNING = 4096
_HEADER = re.compile(rb"""(?im)^(?=.*\bmax[_ -]?rss\b)(?:.*[\t,;|{])?\W*s["' ]*[\t,;|:\r\n]""")
# JSON's keys are sorted, so a long list of inputs may come before max_rss.
_JSON = re.compile(rb'\W*\{.*"(h:m:s|max_rss)":')
_AMOUNT = re.compile(r"""['"](\w+)['"]: (\d{1,12}(?:\.\d+)?)\s*[,}]""")
# Snakemake's mem_mb is decimal, though its max_rss is in mebibytes.
_MEGABYTE = 1_000_000


def is_benchmark(path: Path) -> bool:
    """Whether a file begins like a benchmark. It reads little, since large results may lie beside them."""
    with path.open("rb") as stream:
        beginning = stream.read(_BEGINNING).replace(b"\r", b"\n")
    return bool(_JSON.match(beginning) or _HEADER.search(beginning)) and b"requested_bytes" not in beginning


def read_benchmark(file: str) -> list[Row]:
    """Return the file's jobs, which is one unless files were joined. What it does not say is empty or 0."""
    with opened(file) as stream:
        is_json = stream.read(_BEGINNING).lstrip().startswith("{")
        stream.seek(0)
        lines, numbers = (
            (list(_json_lines(file, stream)), Numbers({"."}, ",")) if is_json else _table(file, stream)
        )
    jobs: dict[tuple[str, ...], Row] = {}
    for line in lines:
        row, job = _row(line, numbers), tuple(line.cells.get(each, "") for each in _NAMING)
        # The repeats of a benchmark run one after another, in one job.
        if earlier := jobs.get(job):
            row = row._replace(peak=max(row.peak, earlier.peak), seconds=row.seconds + earlier.seconds)
        jobs[job] = row
    return list(jobs.values())


def _json_lines(file: str, stream: TextIO) -> Iterator[Line]:
    for number, text in enumerate(stream, 1):
        if not text.strip():
            continue
        try:
            cells = {name: str(value) for name, value in json.loads(text).items()}
        except (ValueError, AttributeError):
            raise InputError(
                f"{file}:{number}: the line is not a JSON object. Complete or remove it."
            ) from None
        yield Line(f"{file}:{number}", cells | {"maxrss": cells.get("max_rss", "")})


def _table(file: str, stream: TextIO) -> tuple[list[Line], Numbers]:
    table = TraceTable(file, stream, _KNOWN, _NEEDED.issubset)
    if not _NEEDED.issubset(table.columns):
        raise InputError(f"{table.place}: the header lacks s or max_rss. Use Snakemake's own file.")
    # Files that were joined repeat their header.
    lines = [line for line in table if line.cells.get("s") != "s"]
    if too_long := [line for line in lines if line.was_too_long]:
        raise InputError(
            f"{too_long[0].place}: the row has more cells than the header. Use Snakemake's own file."
        )
    measures = " ".join(line.cells.get(column, "") for line in lines for column in _NEEDED)
    return lines, Numbers(decimal_marks_in(measures), table.separator)


def _row(line: Line, numbers: Numbers) -> Row:
    def measure(text: str) -> float:
        return 0 if text.lower() in _UNMEASURED else numbers.number(text)

    threads = (line.read("threads", measure) if "threads" in line.cells else 0) or 1
    return Row(
        line.cells.get("rule_name", ""),
        _request(line.cells.get("resources", ""), threads),
        round(line.read("maxrss", measure) * MEBIBYTE),
        line.read("s", measure),
        cpus=threads,
    )


def _request(resources: str, threads: float) -> int:
    """Return the memory among a job's resources, which are written as a Python dict."""
    amounts = {name: float(amount) for name, amount in _AMOUNT.findall(resources)}
    # Snakemake's Slurm plugin, too, puts the memory per cpu first.
    units = {"mem_mb_per_cpu": _MEGABYTE * threads, "mem_mb": _MEGABYTE, "mem_mib": MEBIBYTE}
    return next((round(amounts[name] * unit) for name, unit in units.items() if amounts.get(name)), 0)
