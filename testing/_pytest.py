"""The pytest plugin."""

from collections.abc import AsyncIterator
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from mulligan.testing import Fleet

# In its strict mode, pytest-asyncio runs only the fixtures that it made.
_fixture = import_module("pytest_asyncio").fixture if find_spec("pytest_asyncio") else pytest.fixture


async def _fleet() -> AsyncIterator["Fleet"]:
    """An empty `mulligan.testing.Fleet`, on a time-skipping server of its own."""
    from mulligan.testing import Fleet

    async with Fleet.start() as fleet:
        yield fleet


mulligan_fleet = _fixture(name="mulligan_fleet")(_fleet)
