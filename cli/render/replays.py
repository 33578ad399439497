"""Prints the figures of `simulate`."""

from collections.abc import Sequence

from mulligan.cli.render.terminal import print_table, say
from mulligan.engine.simulation.finite_replay import FleetFigures
from mulligan.engine.simulation.first_run import FirstRun
from mulligan.engine.simulation.trace_replay import Figures, Row
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import count

_MOST_TEMPLATES = 20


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
