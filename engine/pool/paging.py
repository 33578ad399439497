"""The pool's lists, a payload at a time. A reader asks for more for as long as a page is full."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from mulligan.engine.model import json_bytes
from mulligan.engine.pool.status import JobSetStatus, NodeStatus, QueueStatus, TemplateStatus
from mulligan.engine.spec.node import NodeSpec

_PAGE_BYTES = 400_000

Listed = NodeStatus | NodeSpec | QueueStatus | JobSetStatus | TemplateStatus | str
L = TypeVar("L", bound=Listed)


def page_of(items: Iterable[L]) -> list[L]:
    page: list[L] = []
    size = 0
    for item in items:
        page.append(item)
        size += json_bytes(item)
        if size >= _PAGE_BYTES:
            break
    return page


def next_cursor(page: Sequence[Listed]) -> str | None:
    """Return the cursor of the next page, or None after the last page."""
    return cursor_of(page[-1]) if sum(map(json_bytes, page)) >= _PAGE_BYTES else None


def cursor_of(item: Listed) -> str:
    """Return an item's sort key. A queue's name has no space, and nothing in it sorts before one."""
    match item:
        case str():
            return item
        case JobSetStatus():
            return f"{item.queue} {item.job_set_id}"
        case TemplateStatus():
            return f"{item.queue} {item.template}"
    return item.name
