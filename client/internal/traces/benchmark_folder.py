"""Reads a folder of Snakemake's benchmark files as one trace."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from mulligan.client.internal.traces.benchmark_files import is_benchmark, read_benchmark
from mulligan.client.internal.traces.benchmark_templates import guess_templates
from mulligan.client.internal.traces.trace_rows import NO_PEAK, Trace, missing_measure, trace_of
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.words import count, first_few

_EXTENDED = "Snakemake with --benchmark-extended"


def read_benchmarks(given: Path, requested: int | None) -> Trace:
    """Read the benchmarks in a folder and beneath it, or one file, in the order of their paths."""
    folder, files = (given, sorted(_files_in(given))) if given.is_dir() else (given.parent, [given])
    jobs = {file.relative_to(folder): read_benchmark(str(file)) for file in files if is_benchmark(file)}
    if not jobs:
        raise InputError(
            f"{given}: no file in it has the columns s and max_rss. "
            "Give the folder of Snakemake's benchmark files, or a trace file."
        )
    if not requested and not any(row.request for rows in jobs.values() for row in rows):
        raise InputError(
            f"{given}: no benchmark says what memory its job asked for. Give every job one request with "
            f"--requested, or set mem_mb and run {_EXTENDED}."
        )
    peaks: dict[PurePath, int] = {
        path: row.peak for path, rows in jobs.items() for row in rows if row.peak and not row.template
    }
    guessed = guess_templates(peaks, folder.resolve().name)
    entries: list[Row | str] = [NO_PEAK for rows in jobs.values() if not rows]
    for path, rows in jobs.items():
        for row in rows:
            row = row._replace(
                template=row.template or guessed.get(path, ""), request=row.request or requested or 0
            )
            entries.append(missing_measure(row) or row)
    warnings = []
    if guessed:
        warnings.append(
            f"{given}: the rules of {count(len(guessed), 'file')} are guessed from their paths, as "
            f"{first_few(sorted(set(guessed.values())))}. To have them named, run {_EXTENDED}."
        )
    if others := [str(path) for file in files if (path := file.relative_to(folder)) not in jobs]:
        warnings.append(
            f"{given}: ignored {count(len(others), 'file')} without the columns s and max_rss: "
            f"{first_few(others, 3)}."
        )
    return trace_of(entries, warnings)


def _files_in(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth, apart from hidden ones such as those in `.snakemake`."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from filter(Path.is_file, (Path(parent, name) for name in names if not name.startswith(".")))
