"""The files that hold keys, and where they are looked for.

A file is the shared key's bare bytes, or JSON with the shared key or a person's. JSON that also names a
server is an access file.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, model_validator

from mulligan.activities.current_folder import full_path
from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.store.drafts import draft_of, sync_with_folders
from mulligan.client.internal.pool.stack_files import StackAccess, StackFiles
from mulligan.engine.attempt.keys import ACCOUNT, PUBLIC_KEY, PersonKey, PoolKey, from_base64, to_base64
from mulligan.engine.errors import InputError
from mulligan.engine.model import Model

KEY_VARIABLE, ACCESS_VARIABLE = "MULLIGAN_KEY_FILE", "MULLIGAN_ACCESS_FILE"
FLEET_KEY = "fleet.key"
# The name in a listening stack's certificate, whatever address it is reached by.
STACK_NAME = "mulligan-stack"
_SHORTEST_KEY, _LONGEST_KEY, _LONGEST_FILE = 16, 4096, 64 << 10

# A part of such a file must not pass for a bare key.
_OUR_JSON = re.compile(rb'"(kind|MulliganKey|sharedKey|privateKey|nodesKey|account)"')

_Bytes32 = Annotated[str, Field(pattern=f"^{PUBLIC_KEY}$")]


class KeyFile(Model):
    kind: Literal["MulliganKey"] = "MulliganKey"
    format: Literal[1] = 1
    shared_key: Annotated[str | None, Field(pattern="^[A-Za-z0-9_-]{22,}$", repr=False)] = None
    account: Annotated[str, Field(pattern=f"^{ACCOUNT}$")] | None = None
    private_key: Annotated[_Bytes32 | None, Field(repr=False)] = None
    nodes_key: _Bytes32 | None = None
    server: StackAccess | None = None

    @classmethod
    def of(cls, key: PoolKey, server: StackAccess | None = None) -> Self:
        if isinstance(key, bytes):
            return cls(shared_key=to_base64(key), server=server)
        return cls(
            account=key.account, private_key=to_base64(key.seed), nodes_key=key.nodes_key, server=server
        )

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not self.key:
            raise ValueError("it holds no key")
        return self

    @property
    def key(self) -> PoolKey:
        if self.account and self.private_key:
            return PersonKey(self.account, from_base64(self.private_key), self.nodes_key)
        return from_base64(self.shared_key or "")


def file_named_in(variable: str) -> Path | None:
    return full_path(Path(named).expanduser()) if (named := os.environ.get(variable)) else None


def place_of_fleet_key() -> Path:
    return file_named_in(ACCESS_VARIABLE) or file_named_in(KEY_VARIABLE) or mulligan_home() / FLEET_KEY


def fleet_key_file() -> Path | None:
    """Return the file of this user's key for a fleet: the named one, or else the one in their home."""
    file = place_of_fleet_key()
    return file if file != mulligan_home() / FLEET_KEY or os.path.lexists(file) else None


def stack_key_file(stack: StackFiles) -> Path:
    """Return the file of the embedded stack's key, which is its own unless a shared key is named."""
    named = file_named_in(KEY_VARIABLE)
    return named if named and isinstance(read_key_file(named).key, bytes) else stack.key


def read_key_file(file: Path) -> KeyFile:
    try:
        with file.open("rb") as stream:
            mode, content = os.fstat(stream.fileno()).st_mode, stream.read(_LONGEST_FILE)
    except OSError as error:
        variable = ACCESS_VARIABLE if file == file_named_in(ACCESS_VARIABLE) else KEY_VARIABLE
        raise InputError(
            f"cannot read the key {file}: {error.strerror}. Check its path, or {variable}."
        ) from None
    if mode & 0o077:
        raise InputError(f"other users have access to the key {file}. Run `chmod 600` on it.")
    if _OUR_JSON.search(content.replace(b"\0", b"")):
        try:
            return KeyFile.model_validate_json(content.decode("utf-8-sig"))
        except (ValidationError, UnicodeDecodeError):
            raise InputError(
                f"the key {file} is damaged, or of a later release. Copy it again, unchanged."
            ) from None
    if len(key := content[:_LONGEST_KEY].strip()) < _SHORTEST_KEY:
        raise InputError(
            f"the key {file} is under {_SHORTEST_KEY} bytes. Copy it again, or see `mulligan key --help`."
        )
    return KeyFile.of(key)


def read_shared_key(file: Path) -> bytes:
    if isinstance(key := read_key_file(file).key, PersonKey):
        raise InputError(
            f"{file} is the key of {key.account}, and this needs the pool's shared key. "
            f"Name that in {KEY_VARIABLE}, or the stack's own access file in {ACCESS_VARIABLE}."
        )
    return key


def write_private(file: Path, text: str) -> None:
    """Write a file that only its owner can read, whole or not at all."""
    file = file.resolve()
    with draft_of(file) as draft:
        draft.stream.write(text.encode())
        draft.stream.flush()
        os.fsync(draft.stream.fileno())
        draft.put_at(file)
    sync_with_folders(file)


def write_key_file(file: Path, content: KeyFile) -> None:
    write_private(file, content.model_dump_json(indent=2, exclude_none=True) + "\n")


def write_new_shared_key(file: Path) -> None:
    write_private(file, os.urandom(32).hex() + "\n")
