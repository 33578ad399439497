"""The little Markdown that the UI draws well. Its tables have no padding, so all is lists."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from mulligan.engine.words import printable

# Temporal refuses a summary over 400 bytes.
_MOST_BYTES = 100
MOST_ITEMS = 30


def text(users: str, most_bytes: int = _MOST_BYTES) -> str:
    """Show a user's text literally. That may take a code span, since an escaped address is still a link."""
    shown = printable(users).replace("\n", " ")
    if len(shown.encode()) > most_bytes:
        shown = shown.encode()[:most_bytes].decode(errors="ignore") + "…"
    if re.fullmatch(r"[^\W_]+([-_./][^\W_]+)*", shown) and "www." not in shown.lower():
        return shown
    # A run of backticks needs a longer fence on both sides, which could triple the size.
    shown = re.sub("`{3,}", "``…", shown)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence} {shown} {fence}" if len(fence) > 1 else f"`{shown}`"


def sentence(users: str) -> str:
    """Show literally a message of ours that has users' words in it."""
    return text(users, 1000)


def link(label: str, namespace: str, workflow_id: str) -> str:
    return f"[{label}](/namespaces/{quote(namespace, safe='')}/workflows/{quote(workflow_id, safe='')})"


def section(title: str, items: Sequence[str], total: int | None = None) -> str:
    lines = [f"- {item}" for item in items[:MOST_ITEMS]]
    if (more := (total or len(items)) - len(lines)) > 0:
        lines.append(f"- and {more} more")
    return "\n".join([f"**{title}**", "", *lines]) if lines else ""


def page(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
