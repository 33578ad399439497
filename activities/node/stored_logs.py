"""An attempt's log in the store: a copy now and then while it runs, and a whole one once it has ended."""

from functools import partial
from pathlib import Path

from mulligan.activities.node.files.log_files import switches_in
from mulligan.activities.store.keys import attempt_key
from mulligan.activities.store.store import CHUNK_BYTES, Store
from mulligan.engine.attempt.messages import AttemptId

_WHOLE, _SO_FAR, _SWITCHES = "log", "log.so-far", "log.switches"


def write_log(store: Store, attempt: AttemptId, folder: Path, *, is_whole: bool) -> None:
    for name, key in (("log.switches", _SWITCHES), ("log", _WHOLE if is_whole else _SO_FAR)):
        with (folder / name).open("rb") as stream:
            if (size := (folder / name).stat().st_size) or name == "log":
                chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
                store.write(attempt_key(attempt, key), chunks if size > CHUNK_BYTES else stream.read())


def read_stored_log(
    store: Store, attempt: AttemptId, offset: int, *, only_whole: bool
) -> tuple[bytes, list[int]] | None:
    """Read part of a stored log, as `read_log` does. Return None if the store has none."""
    found = store.find(attempt_key(attempt, _WHOLE))
    if not (found := found or (None if only_whole else store.find(attempt_key(attempt, _SO_FAR)))):
        return None
    data = store.read(found.key, offset, min(found.size, offset + CHUNK_BYTES))
    switches = store.find(attempt_key(attempt, _SWITCHES)) if data else None
    return data, switches_in(b"".join(store.chunks(switches.key)), offset, len(data)) if switches else []
