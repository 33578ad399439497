"""Draws a replay: requested, granted and used memory for each template."""

import warnings
from pathlib import Path

from mulligan.engine.errors import InputError
from mulligan.engine.simulation.first_run import FirstRun
from mulligan.engine.simulation.trace_replay import Figures
from mulligan.engine.words import printable

_MOST_TEMPLATES = 40
_BARS = (
    ("requested_bytes", "Requested", "#b8bcc2"),
    ("granted_bytes", "Granted, OOM attempts included", "#2f6fb5"),
    ("used_bytes", "Used", "#e08a1e"),
)


def plot(file: Path, whole: Figures, templates: dict[str, Figures], first: FirstRun | None = None) -> None:
    """The templates come with the one that matters most first."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("--plot needs matplotlib. Install it with `pip install matplotlib`.") from None
    shown = list(templates.items())[:_MOST_TEMPLATES]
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
