"""Copies a pod's output into its attempt's log, with no line lost or doubled by a new connection or agent."""

import asyncio
import logging
import time
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.files.log_files import LogWriter
from mulligan.activities.node.files.stream_files import StreamWriter
from mulligan.activities.node.kubernetes.api import Api, ApiError, path_of
from mulligan.activities.tasks import logging_failures
from mulligan.engine.pods.log_cursor import START, Cursor, LogReading, stamp_of
from mulligan.engine.pods.outcome import statuses_of, trouble_of
from mulligan.engine.spec.pod import Json, containers_of, table

_LONGEST_LINE = 1 << 20
# A quiet container and a dead connection look alike, and connecting again costs nothing.
_SILENCE = 300.0
_PAUSE = 2.0
_TRIES = 5
_MOST_TROUBLES = 10


class PodLog:
    def __init__(self, api: Api, folder: Path, limit: int, *, has_stream: bool = False) -> None:
        self._api, self._bookmark = api, folder / "log.bookmark"
        saved = read_json(self._bookmark) or {"size": 0, "cursors": {}}
        self._writer = LogWriter(folder, limit, saved["size"])
        self._stream = StreamWriter(folder, limit, saved.get("streamSize", 0)) if has_stream else None
        # Whether the first container has ended, and all that it wrote has been copied.
        self._is_whole: bool = saved.get("isWhole", False)
        self._cursors: dict[str, Cursor] = saved["cursors"]
        self._saved_at = 0.0
        self._troubles: set[str] = set()
        self._followers: dict[str, asyncio.Task[None]] = {}
        # Each follower's call, without the pause that comes after it.
        self._streams: dict[str, asyncio.Task[None]] = {}

    def follow(self, pod: Json, *, only_running: bool = False) -> None:
        for name, has_ended in _started(pod).items():
            follower = self._followers.get(name)
            if (not follower or follower.done()) and not (has_ended and (follower or only_running)):
                self._followers[name] = asyncio.create_task(self._follow(pod, name))

    def tell_of_trouble(self, pod: Json) -> None:
        """Note in the log why a pod waits, or a failed pull would be silent until the start window ends."""
        trouble = trouble_of(pod)
        if trouble and trouble not in self._troubles and len(self._troubles) < _MOST_TROUBLES:
            self._troubles.add(trouble)
            self._note(f"the pod waits: {trouble}")

    def _note(self, text: str) -> None:
        self._write(f"[mulligan: {text}]\n".encode(errors="replace"), is_commands=False)

    def _write(self, data: bytes, *, is_commands: bool) -> None:
        """Write to the log. In the stream, only the first container's output counts as standard output."""
        self._writer.write(data, is_stderr=False)
        if self._stream:
            self._stream.write(data, is_stderr=not is_commands)

    async def catch_up(self, pod: Json) -> None:
        """Copy all that the pod has written so far, or note why that failed."""
        # A follower reads on in a file that has been rotated away, and a new call would not get that.
        draining = [name for name, has_ended in _started(pod).items() if has_ended and name in self._streams]
        if draining:
            await asyncio.wait([self._streams[name] for name in draining], timeout=_PAUSE * 5)
        await self._stop_following()
        for name, has_ended in _started(pod).items():
            for tries_left in reversed(range(_TRIES)):
                try:
                    await self._copy(pod, name, follow=False)
                    self._is_whole |= has_ended and name == pod["spec"]["containers"][0]["name"]
                    break
                except ApiError as error:
                    if not (tries_left and error.is_passing):
                        self._note(f"the log of container {name} may be incomplete: {error}")
                        break
                    await asyncio.sleep(_PAUSE)

    async def finish(self) -> None:
        """Give the followers of a pod that has gone a moment to read their last lines."""
        if self._followers:
            await asyncio.wait(self._followers.values(), timeout=_PAUSE / 4)

    async def aclose(self) -> None:
        await self._stop_following()
        self._writer.close()
        if self._stream:
            self._stream.close()
            if self._is_whole:
                self._stream.seal()
        self._save()

    async def _stop_following(self) -> None:
        followers, self._followers = self._followers.values(), {}
        for follower in followers:
            follower.cancel()
        await asyncio.gather(*followers, return_exceptions=True)

    async def _follow(self, pod: Json, name: str) -> None:
        # A container that is quiet or has gone ends its stream with an error too.
        with logging_failures(f"Stopped following the log of {path_of(pod)}", Exception, level=logging.INFO):
            self._streams[name] = asyncio.create_task(self._copy(pod, name, follow=True))
            await self._streams[name]
        await asyncio.sleep(_PAUSE)

    async def _copy(self, pod: Json, name: str, *, follow: bool) -> None:
        reading = LogReading(self._cursors.get(name, START))
        prefix = b"" if name == pod["spec"]["containers"][0]["name"] else f"[{name}] ".encode()
        stamp: str | None = None

        def take(piece: bytes) -> None:
            nonlocal stamp
            if stamp is None:
                stamp, piece = _stamp_or_error(piece), prefix + piece.partition(b" ")[2]
            if new := reading.new_part(stamp, piece):
                self._write(new, is_commands=not prefix)
                self._cursors[name] = reading.cursor
            if piece.endswith(b"\n"):
                stamp = None

        async with self._api.stream(
            "GET",
            f"{path_of(pod)}/log",
            silence=_SILENCE if follow else _PAUSE * 5,
            container=name,
            follow=follow,
            timestamps=True,
            sinceTime=reading.since,
        ) as response:
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    take(line + b"\n")
                if len(rest) > _LONGEST_LINE:
                    take(rest)
                    rest = b""
                if time.monotonic() - self._saved_at > 1:
                    self._save()
        if rest:
            take(rest + b"\n" if prefix else rest)

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        with logging_failures(f"Could not write {self._bookmark}", OSError):
            saved = {"size": self._writer.size, "cursors": self._cursors}
            if stream := self._stream:
                # A size past the file's end tells the next writer of a loss.
                saved |= {"streamSize": stream.size + stream.lost_bytes, "isWhole": self._is_whole}
            write_json(self._bookmark, saved)


def _stamp_or_error(line: bytes) -> str:
    """Return a line's stamp. Raise a line that has none, since it is the kubelet's own error."""
    try:
        return stamp_of(line)
    except ValueError:
        raise ApiError(0, line[:500].decode(errors="replace").strip()) from None


def _started(pod: Json) -> dict[str, bool]:
    """Return the containers that have a log, in order, each with whether it has ended."""
    states = {
        each["name"]: table(statuses_of(pod), each["name"], "state") for each in containers_of(pod["spec"])
    }
    return {
        name: "terminated" in state
        for name, state in states.items()
        if "running" in state or table(state, "terminated").get("startedAt")
    }
