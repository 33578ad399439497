"""Fills in templates, in which users' text is always escaped, and words times and links for them."""

import re
import time
from datetime import datetime
from urllib.parse import quote

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mulligan.engine.job.people import user_of
from mulligan.engine.pool.status import shown
from mulligan.engine.reports import job_text
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import printable, shortened

_UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60))


def job_path(job_id: str) -> str:
    return f"/jobs/{quote(job_id, safe='')}"


def set_path(job_set: str, action: str = "") -> str:
    """A set's id may be any text, even `..`, so it is not in the path."""
    return f"/set{action}?id={quote(job_set, safe='')}"


def duration(seconds: float) -> str:
    step = 0.1 if seconds < 10 else 1 if seconds < 3_600 else 60 if seconds < 86_400 else 3_600
    return format_duration(max(round(seconds / step), 0) * step)


def since(moment: datetime) -> float:
    return max(time.time() - moment.timestamp(), 0)


def ago(moment: datetime) -> str:
    seconds = since(moment)
    unit = next(((name, size) for name, size in _UNITS if seconds >= size), None)
    return f"{counted(int(seconds // unit[1]), unit[0])} ago" if unit else "just now"


def clock(moment: datetime | float) -> str:
    local = datetime.fromtimestamp(moment) if isinstance(moment, float) else moment
    return f"{local.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def hours(amount: float) -> str:
    return (
        f"{amount:,.0f}"
        if abs(amount) >= 100
        else f"{amount:.2g}"
        if 0 < abs(amount) < 1
        else f"{amount:.3g}"
    )


def sentence(text: str) -> Markup:
    """Show a message as a sentence, with its commands set off."""
    begins_with_word = re.match(r"[a-z]+[ ,:]", text)
    parts = re.split(r"`([^`\n]+)`", _visible(text[0].upper() + text[1:] if begins_with_word else text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if number % 2 else part for number, part in enumerate(parts)
    )


def _visible(text: str) -> str:
    """Spell out the characters that would hide or reorder what is around them."""
    return "\t".join(map(printable, text.split("\t")))


def _as_shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _visible(value)
    return "" if value is None else value


_TEMPLATES = Environment(
    loader=PackageLoader("mulligan.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_as_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"job_text": job_text, "shown_amount": shown}
_TEMPLATES.filters |= {
    each.__name__: each
    for each in (
        job_path,
        set_path,
        duration,
        since,
        ago,
        clock,
        counted,
        hours,
        sentence,
        shortened,
        user_of,
    )
} | {"size": describe_memory, "quote": lambda name: quote(name, safe="", errors="surrogateescape")}


def render(template: str, status: int, **values: object) -> web.Response:
    text = _TEMPLATES.get_template(template).render(values)
    return web.Response(status=status, text=text, content_type="text/html")


def problem_page(status: int, title: str, text: str) -> web.Response:
    """Answer someone who is not let in, with nothing of the pool."""
    return render("problem.html", status, site=None, title=title, text=text, advice="")
