"""The checks of a schedule that need today's date, or the database of time zones."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.spec.cron import parse_schedule
from mulligan.engine.spec.cron_doubts import doubts_about_clocks, doubts_about_steps
from mulligan.engine.spec.source import FieldError, Origin, Problem


def check_zone(schedule: str, origin: Origin) -> tzinfo:
    zone = parse_schedule(schedule).zone
    try:
        return UTC if zone == "UTC" else ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        message = f"unknown time zone {zone!r}. Write one like Europe/Paris."
        raise FieldError(origin, Problem(("schedule",), message)) from None


def note_unknown_zones(bundle: Bundle) -> None:
    for schedule, origin in _schedules_among(bundle.jobs):
        try:
            check_zone(schedule, origin)
        except FieldError as error:
            bundle.errors.add(origin, error.problem)


def schedule_warnings(jobs: Sequence[Written]) -> Iterator[str]:
    for schedule, origin in _schedules_among(jobs):
        zone, now = check_zone(schedule, origin), datetime.now(UTC)
        for doubt in (*doubts_about_steps(schedule), *doubts_about_clocks(schedule, zone, now)):
            yield origin.explain(Problem(("schedule",), doubt))


def _schedules_among(jobs: Sequence[Written]) -> list[tuple[str, Origin]]:
    of_sets = {
        terms.document: (terms.schedule, origin.document or origin)
        for spec, origin in jobs
        if (terms := spec.set_terms) and terms.schedule
    }
    return [*((spec.schedule, origin) for spec, origin in jobs if spec.schedule), *of_sets.values()]
