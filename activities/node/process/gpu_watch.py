"""Asks `nvidia-smi` once for all of a node's attempts that have GPUs.

A supervisor cannot ask, since it would take any child of its own for a part of its attempt.
"""

import asyncio
import logging
import math
import subprocess
import time
from contextlib import suppress
from typing import NoReturn

from mulligan.activities.node.files.attempt_dir import AttemptDir, write_json
from mulligan.activities.node.files.use_files import gpu_file
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.gpu_use import GPU_QUERY

_FIRST_LOOK, _INTERVAL, _BETWEEN_CALLS = 1.0, 3.0, 2.5
_LONGEST_CALL, _AFTER_FAILURE = 20.0, 60.0

log = logging.getLogger(__name__)


class GpuWatch:
    def __init__(self) -> None:
        self._thread = DaemonThreads(1)
        self._answer: tuple[float, str] | None = None
        # Infinite during a call, since a broken driver may not let one die, and more must not pile up.
        self._next_call = 0.0

    async def keep_telling(self, folder: AttemptDir) -> NoReturn:
        await asyncio.sleep(_FIRST_LOOK)
        while True:
            if time.monotonic() >= self._next_call:
                self._next_call = math.inf
                try:
                    await self._thread.call(self._ask)
                except OSError as error:
                    self._give_up_for_now(error)
            if self._answer:
                with suppress(OSError):
                    write_json(gpu_file(folder.path), self._answer)
            await asyncio.sleep(_INTERVAL)

    def _ask(self) -> None:
        try:
            # Its exit code does not count, since one broken GPU need not keep it from listing the others.
            done = subprocess.run(
                GPU_QUERY, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_CALL
            )
        except (OSError, subprocess.SubprocessError) as error:
            self._give_up_for_now(error)
        else:
            self._answer = time.monotonic(), done.stdout.decode(errors="replace")
            self._next_call = time.monotonic() + _BETWEEN_CALLS

    def _give_up_for_now(self, error: Exception) -> None:
        log.info("The use of GPUs is not recorded: %s", error)
        self._answer, self._next_call = None, time.monotonic() + _AFTER_FAILURE
