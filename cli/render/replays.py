"""Prints and plots the figures of `simulate`."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from mulligan.cli.render.terminal import print_table, say
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.finite_replay import FleetFigures
from mulligan.engine.simulation.first_run import FirstRun
from mulligan.engine.simulation.trace_replay import Figures, Row
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import count, printable

_MOST_TEMPLATES = 20
_MOST_PLOTTED = 40
_BARS = (
    ("requested_bytes", "Requested", "#b8bcc2"),
    ("granted_bytes", "Granted, OOM attempts included", "#2f6fb5"),
    ("used_bytes", "Used", "#e08a1e"),
)


def print_first_run(whole: Figures, first: FirstRun | None) -> None:
    if not first:
        say("The trace has no start times, so it cannot show a first run, where learning saves less.")
        return
    say(
        "As a first run, where each job knows only those that had ended by its start:\n"
        f"{_as_requested(whole)}\n"
        f"Learned:      efficiency {first.learned.efficiency:.1%}, OOM rate {first.learned.oom_rate:.1%}\n"
        f"Elastic:      efficiency {first.elastic.efficiency:.1%}, if its node always has room to grow"
    )


def print_fleets(fleets: dict[str, FleetFigures], rows: Sequence[Row], node_memory: int) -> None:
    as_requested = fleets["requested"].total_seconds
    print_table(
        ["MEMORY", "TOTAL TIME", "OF REQUESTED", "STOPS", "STOPS A JOB", "FAILED"],
        (
            [
                name,
                format_duration(round(each.total_seconds)),
                f"{each.total_seconds / as_requested:.0%}" if as_requested else None,
                each.stops,
                f"{each.stop_rate:.3f}",
                each.failed,
            ]
            for name, each in fleets.items()
        ),
    )
    if cut := sum(row.request > node_memory for row in rows):
        say(f"The requests of {count(cut, 'job')} were cut to a node's size.")
    if too_large := sum(row.peak > node_memory for row in rows):
        say(f"{count(too_large, 'job')} needed more than a node has, and failed after one or more stops.")


def print_one_by_one(whole: Figures, templates: dict[str, Figures]) -> None:
    say("\nOne by one, where each job knows all before it:")
    print_table(
        ["TEMPLATE", "JOBS", "REQUESTED", "GRANTED", "USED", "EFFICIENCY", "OOM RATE"],
        (
            [
                name,
                each.jobs,
                *map(describe_memory, (each.requested_bytes, each.granted_bytes, each.used_bytes)),
                f"{each.efficiency:.1%}",
                f"{each.oom_rate:.1%}",
            ]
            for name, each in list(templates.items())[:_MOST_TEMPLATES]
        ),
    )
    if (more := len(templates) - _MOST_TEMPLATES) > 0:
        say(f"and {more} more, which --json lists")
    say(
        f"\n{_as_requested(whole)}\n"
        f"Learned:      efficiency {whole.efficiency:.1%}, OOM rate {whole.oom_rate:.1%}\n"
        f"Learning holds {abs(whole.saving):.0%} {'less' if whole.saving >= 0 else 'more'} memory over time."
    )


def _as_requested(whole: Figures) -> str:
    return (
        f"As requested: efficiency {whole.requested_efficiency:.1%}, OOM rate {whole.requested_oom_rate:.1%}"
    )


def plot(file: Path, whole: Figures, templates: dict[str, Figures], first: FirstRun | None = None) -> None:
    """Draw requested, granted and used memory for each template. Give the one that matters most first."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("--plot needs matplotlib. Install it with `pip install matplotlib`.") from None
    shown = list(templates.items())[:_MOST_PLOTTED]
    figure = Figure(figsize=(10, 1.8 + 0.42 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, (field, label, colour) in enumerate(_BARS):
        rows = [row + (place - 1) * 0.27 for row in range(len(shown))]
        axes.barh(
            rows, [getattr(each, field) / (1 << 30) for _, each in shown], 0.27, label=label, color=colour
        )
    axes.set_yticks(range(len(shown)), [printable(name)[-45:] for name, _ in shown], parse_math=False)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.set_xlabel("GiB, as a mean over run time")
    part = f" (the {len(shown)} largest of {len(templates)} templates)" if len(shown) < len(templates) else ""
    title = f"One by one: {whole.requested_efficiency:.0%} as requested, {whole.efficiency:.0%} learned{part}"
    if first:
        learned, elastic = first.learned.efficiency, first.elastic.efficiency
        title = f"First run: {learned:.0%} learned, {elastic:.0%} elastic\n{title}"
    axes.set_title(f"Efficiency. {title}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    try:
        with warnings.catch_warnings(action="ignore"):
            figure.savefig(file, format=file.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise InputError(f"--plot {file}: {error}") from None
