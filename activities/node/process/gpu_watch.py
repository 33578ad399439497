"""Asks `nvidia-smi` once for all of a node's attempts that have GPUs.

A supervisor cannot ask, since it would take any child of its own for a part of its attempt.
"""

import asyncio
import logging
import subprocess
import time
from contextlib import suppress
from typing import NoReturn

from mulligan.activities.node.files.attempt_dir import AttemptDir, write_json
from mulligan.activities.node.files.use_files import gpu_file
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.gpu_use import GPU_QUERY

_FIRST_LOOK, _INTERVAL = 1.0, 3.0
_LONGEST_CALL, _AFTER_FAILURE = 20.0, 60.0

log = logging.getLogger(__name__)


class GpuWatch:
    def __init__(self) -> None:
        # A call that a broken driver will not let die keeps this thread, so that no more pile up.
        self._thread = DaemonThreads(1)
        self._answer: tuple[float, str] | None = None
        self._next_call = 0.0

    async def keep_telling(self, folder: AttemptDir) -> NoReturn:
        await asyncio.sleep(_FIRST_LOOK)
        while True:
            with suppress(OSError):
                if answer := await self._thread.call(self._ask_if_due):
                    write_json(gpu_file(folder.path), answer)
            await asyncio.sleep(_INTERVAL)

    def _ask_if_due(self) -> tuple[float, str] | None:
        if time.monotonic() >= self._next_call:
            try:
                # It exits with an error if any GPU is broken, and still lists the others.
                said = subprocess.run(
                    GPU_QUERY, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_CALL
                ).stdout
                self._answer = time.monotonic(), said.decode(errors="replace")
                self._next_call = time.monotonic() + _INTERVAL
            except (OSError, subprocess.SubprocessError) as error:
                log.info("The use of GPUs is not recorded: %s", error)
                self._answer, self._next_call = None, time.monotonic() + _AFTER_FAILURE
        return self._answer
