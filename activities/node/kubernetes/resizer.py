"""Resizes one running pod, and shows its use to the node that reports to the pool."""

import logging
import time
from pathlib import Path

from mulligan.activities.node.kubernetes.api import Api, ApiError, path_of
from mulligan.activities.node.room_table import editing
from mulligan.activities.tasks import logging_failures
from mulligan.engine.pods.outcome import running_since
from mulligan.engine.pods.resizing import PodMemory, has_freed_its_room, next_memory
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.spec.pod import Json

# The cached pod lags behind a resize, and a quota that refused one may have room later.
_REPEAT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Resizer:
    def __init__(self, api: Api, terms: GrowthTerms, table: Path, key: bytes) -> None:
        self._api, self._terms, self._table, self._key = api, terms, table, key
        self._asked: tuple[PodMemory, float] | None = None
        self._shown = 0, False
        self._has_warned = False

    async def follow(self, pod: Json, peak: int | None) -> None:
        if not (began_at := running_since(pod)):
            return
        seconds = time.time() - began_at
        if peak and (shown := (peak, has_freed_its_room(pod, self._terms, peak, seconds))) != self._shown:
            with logging_failures("Could not note a pod's memory", OSError), editing(self._table) as room:
                if own := room.holdings.get(self._key):
                    room.holdings[self._key] = own._replace(
                        peak=max(peak, own.peak), began_at=began_at if shown[1] else own.began_at
                    )
                    self._shown = shown
        wanted = next_memory(pod, self._terms, peak, seconds)
        if not wanted or (self._asked and self._asked[0] == wanted and time.monotonic() < self._asked[1]):
            return
        self._asked = wanted, time.monotonic() + _REPEAT_SECONDS
        try:
            await self._api.call("PATCH", f"{path_of(pod)}/resize", wanted.as_patch(pod))
        except ApiError as error:
            if not self._has_warned:
                log.warning("Could not resize pod %s: %s", pod["metadata"]["name"], error)
            self._has_warned = True
