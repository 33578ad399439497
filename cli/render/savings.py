"""The columns in which `stats` and `usage` compare with the requests."""

from mulligan.cli.render.terminal import shown_hours
from mulligan.engine.learning.savings import SavingsInHours
from mulligan.engine.reports.accounts import Account

SAVINGS_HEADINGS = ["MEMORY REQUESTED", "SAVED", "OVER REQUEST", "CPU UNUSED", "TIME LIMIT UNUSED"]


def savings_cells(hours: SavingsInHours | Account) -> list[str | None]:
    is_known = hours.memory_hours_requested or hours.memory_hours_over_request
    return [
        shown_hours(hours.memory_hours_requested) if is_known else None,
        _part(hours.memory_hours_saved, hours.memory_hours_requested) if is_known else None,
        shown_hours(hours.memory_hours_over_request) if is_known else None,
        _part(hours.cpu_hours_unused, hours.cpu_hours_requested) if hours.cpu_hours_requested else None,
        _part(hours.time_limit_hours_unused, limits)
        if (limits := hours.time_limit_hours_requested)
        else None,
    ]


def _part(hours: float, of: float) -> str:
    shown = ("-" if hours < 0 else "") + shown_hours(abs(hours))
    return f"{shown} ({int(round(hours / of * 100, 1))}%)" if of else shown
