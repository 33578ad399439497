"""Reports a bundle's errors together with those that only the pool's configuration shows."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio.service import RPCError

from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.errors import MulliganError
from mulligan.engine.spec.config import Config

_PATIENCE_SECONDS = 2.0


async def raise_all_errors(
    bundle: Bundle, read_config: Callable[[], Awaitable[Config]], *, applies: bool, submits: bool
) -> None:
    """Raise a bundle's errors, and the pool's if it answers. A silent server hides none of the files' own."""
    if bundle.errors:
        with suppress(MulliganError, RPCError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                bundle.note_broken_references(await read_config(), applies=applies, submits=submits)
        bundle.raise_errors()
