"""Tests policies and workflows in skipped time. Only `Fleet` and the `mulligan_fleet` fixture are public."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mulligan.testing._fleet import Fleet

__all__ = ["Fleet"]


def __getattr__(name: str) -> Any:
    """Import `Fleet` on demand. pytest imports this package at every start, and Temporal is slow to load."""
    if name != "Fleet":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mulligan.testing._fleet import Fleet

    return Fleet
