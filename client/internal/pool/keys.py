"""Finds the key with which jobs are signed."""

import os
from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.node.dirs import mulligan_home
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.errors import InputError

KEY_VARIABLE = "MULLIGAN_KEY_FILE"
_SHORTEST_KEY, _LONGEST_KEY = 16, 4096


def named_key_file() -> Path | None:
    return full_path(Path(named).expanduser()) if (named := os.environ.get(KEY_VARIABLE)) else None


def signing_key() -> bytes | None:
    """Return the named key, else the embedded stack's, if any. A node without a key ignores signatures."""
    own = StackFiles(mulligan_home()).key
    file = named_key_file() or (own if os.access(own, os.R_OK) else None)
    return read_key(file) if file else None


def read_key(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            mode, key = os.fstat(stream.fileno()).st_mode, stream.read(_LONGEST_KEY).strip()
    except OSError as error:
        raise InputError(f"cannot read the key {file}: {error.strerror}. Check {KEY_VARIABLE}.") from None
    if mode & 0o077:
        raise InputError(f"other users have access to the key {file}. Run `chmod 600` on it.")
    if len(key) < _SHORTEST_KEY:
        raise InputError(
            f"the key {file} is under {_SHORTEST_KEY} bytes. Fill it from `openssl rand -hex 32`."
        )
    return key
