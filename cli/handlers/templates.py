"""`stats` and `cooldown clear`."""

from collections import Counter

from mulligan.cli.render.results import print_rows_as_csv
from mulligan.cli.render.savings import SAVINGS_HEADINGS, savings_cells
from mulligan.cli.render.terminal import print_columns, print_json, print_table, say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.errors import InputError
from mulligan.engine.learning.savings import SavingsInHours
from mulligan.engine.model import timestamp
from mulligan.engine.pool.status import TemplateStatus
from mulligan.engine.scheduling.booking_target import target_for
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.default_template import name_in
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory

_MOST_HISTOGRAMS = 5
_BAR_WIDTH = 40
_MOST_ADVISED = 10
# A booking is worth mentioning if it is below this share of the request.
_WORTH_SAYING = 0.75
_NO_COLUMNS = ("failure_times", "peak_bytes", "savings")


async def _matching(client: PoolClient, name: str | None, queue: str | None) -> list[TemplateStatus]:
    known = [each for each in await client.templates() if queue in (None, each.queue)]
    found = [each for each in known if name in (None, each.template, name_in(each.template))]
    if name and not found:
        fix = suggest(
            name, (each.template for each in known), "A template appears once one of its attempts has ended."
        )
        raise InputError(f"there is no template {name!r}. {fix}")
    return found


async def stats(name: str | None, queue: str | None, pool: str, *, as_json: bool, as_csv: bool) -> None:
    async with pool_named(pool) as client:
        found = await _matching(client, name, queue)
    if as_json:
        print_json({"templates": found})
        return
    if as_csv:
        _print_as_csv(found)
        return
    print_columns(
        found,
        {
            "QUEUE": lambda each: each.queue,
            "TEMPLATE": lambda each: each.template,
            "ATTEMPTS": lambda each: each.attempts,
            "SUCCESSES": lambda each: each.successes,
            "MEAN TIME": lambda each: (
                None if each.mean_run_seconds is None else format_duration(round(each.mean_run_seconds, 2))
            ),
            "LAST": lambda each: each.last_state,
            "FINISHED": lambda each: timestamp(each.last_finished_at),
            "RETRIES IN A ROW": lambda each: each.retries_in_a_row,
            "COOLING UNTIL": lambda each: each.cooldown_until and timestamp(each.cooldown_until),
        },
    )
    if compared := [
        [each.queue, each.template, *savings_cells(each.savings)] for each in found if each.savings
    ]:
        say("\nAgainst the requests, in hours of a GiB, of a core and of the clock:")
        print_table(["QUEUE", "TEMPLATE", *SAVINGS_HEADINGS], compared)
    measured = sorted((each for each in found if each.peak_bytes), key=lambda each: -each.attempts)
    for template in measured[:_MOST_HISTOGRAMS]:
        say(f"\n{histogram(template)}")
    if len(measured) > _MOST_HISTOGRAMS:
        tell("Name a template to see its memory peaks.")
    if advice := list(filter(None, map(elastic_advice, measured))):
        say("\n".join(["", "Where `retryPolicy: elastic` would help:", *advice[:_MOST_ADVISED]]))


def _print_as_csv(templates: list[TemplateStatus]) -> None:
    own = [str(field.alias) for name, field in TemplateStatus.model_fields.items() if name not in _NO_COLUMNS]
    headings = [*own, *(str(field.alias) for field in SavingsInHours.model_fields.values())]
    rows = (each.model_dump(mode="json") for each in templates)
    print_rows_as_csv(headings, (map((row | (row["savings"] or {})).get, headings) for row in rows))


def elastic_advice(template: TemplateStatus) -> str | None:
    request, peaks = template.requested_bytes, template.peak_bytes
    booked = sum(map(target_for, peaks)) // len(peaks)
    if template.was_elastic or booked >= request * _WORTH_SAYING:
        return None
    saving = f"would book about {describe_memory(booked)} of {describe_memory(request)}"
    return f"  {template.template} in {template.queue}: it {saving}."


def histogram(template: TemplateStatus) -> str:
    """Draw a template's peaks in tenths of its request. The last band holds all that were over it."""
    request = template.requested_bytes
    bands = Counter(min(max(peak - 1, 0) * 10 // request, 10) for peak in template.peak_bytes)
    lines = [
        f"Memory peaks of {template.template} in {template.queue}, "
        f"against its request of {describe_memory(request)}"
        f" (learnMemory gives {describe_memory(template.learned_bytes or request)}):"
    ]
    for band in range(11 if bands[10] else 10):
        label = (
            f"up to {describe_memory(request * (band + 1) // 10)}"
            if band < 10
            else f"over {describe_memory(request)}"
        )
        bar = "#" * -(-bands[band] * _BAR_WIDTH // max(bands.values()))
        lines.append(f"  {label:>14} |{bar} {bands[band] or ''}".rstrip())
    return "\n".join(lines)


async def clear_cooldown(name: str | None, queue: str | None, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        # A template whose cooldown has ended may still have jobs asleep.
        matching = await _matching(client, name, queue)
        await JobClient(client).clear_cooldowns([(each.queue, each.template) for each in matching])
    found = [each for each in matching if each.cooldown_until]
    if as_json:
        print_json({"cleared": [{"queue": each.queue, "template": each.template} for each in found]})
    elif found:
        say("\n".join(f"{each.template} in {each.queue} cleared" for each in found))
    else:
        tell("No cooldown was under way. Jobs that an earlier one delayed have been woken.")
