"""A copy of one kind of object, kept current by a watch."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from mulligan.activities.node.kubernetes.api import Api, ApiError
from mulligan.engine.spec.pod import Json

_PAGE = 500
# The server ends a watch after this long, so a longer silence is a dead connection.
_WATCH_SECONDS = 50
_EXPIRED = 410
_LONGEST_PAUSE = 5.0

T = TypeVar("T")

log = logging.getLogger(__name__)


def key_of(item: Json) -> str:
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        path: str,
        keep: Callable[[Json], T | None],
        on_change: Callable[[Json], None] = lambda _: None,
        selector: str | None = None,
    ) -> None:
        """`keep` gives the part of an object to hold in memory. `on_change` also sees deleted objects."""
        self._api, self._path, self._keep, self._on_change, self._selector = (
            api,
            path,
            keep,
            on_change,
            selector,
        )
        self.items: dict[str, T] = {}
        # A counter that grows whenever `items` changes.
        self.revision = 0
        self.has_listed = asyncio.Event()
        self._failing_since: float | None = None

    @property
    def seconds_out_of_touch(self) -> float:
        return time.monotonic() - self._failing_since if self._failing_since else 0

    async def keep_current(self) -> NoReturn:
        """List and watch. After any failure list again, since a fresh watch would miss deletions."""
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._watch(version)
            except ApiError as error:
                if error.status != _EXPIRED and not self._failing_since:
                    self._failing_since = time.monotonic()
                    log.warning("Lost the watch on %s, and will keep trying: %s", self._path, error)
                await asyncio.sleep(min(0.25 + self.seconds_out_of_touch / 4, _LONGEST_PAUSE))

    async def _list(self) -> str:
        found: dict[str, T] = {}
        more = None
        while more != "":
            page = await self._api.call(
                "GET", self._path, limit=_PAGE, labelSelector=self._selector, **{"continue": more}
            )
            for item in page["items"]:
                self._on_change(item)
                if (kept := self._keep(item)) is not None:
                    found[key_of(item)] = kept
            more = page["metadata"].get("continue", "")
        if self._failing_since:
            log.info("The watch on %s is back.", self._path)
        self.items, self._failing_since = found, None
        self.revision += 1
        self.has_listed.set()
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> str:
        async with self._api.stream(
            "GET",
            self._path,
            silence=_WATCH_SECONDS + 15,
            watch=True,
            resourceVersion=version,
            allowWatchBookmarks=True,
            timeoutSeconds=_WATCH_SECONDS,
            labelSelector=self._selector,
        ) as response:
            rest = b""
            # `aiter_lines` will not do, since it would also split at a separator inside a message.
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    version = self._apply(event["type"], event["object"])
        return version

    def _apply(self, kind: str, item: Json) -> str:
        if kind == "ERROR":
            raise ApiError(item.get("code", 0), item.get("message", ""))
        if kind != "BOOKMARK":
            self._on_change(item)
            key, kept = key_of(item), None if kind == "DELETED" else self._keep(item)
            self.revision += kept != self.items.get(key)
            if kept is None:
                self.items.pop(key, None)
            else:
                self.items[key] = kept
        return str(item["metadata"]["resourceVersion"])
