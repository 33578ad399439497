"""Moments and durations, for the cells of tables."""

from datetime import datetime

from mulligan.engine.spec.durations import format_duration


def shown_moment(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


def shown_duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(round(seconds, 2))
