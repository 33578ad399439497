"""Turns a call's record into its value. Anyone who reaches Temporal can forge a record, so it is checked."""

import hmac
import io
import pickle
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import Base64Bytes, Field, ValidationError

from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import TransferProgress, download
from mulligan.client.internal.calls.call_runner import REPLY_FILE, signature_of
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.key_files import KEY_VARIABLE
from mulligan.client.internal.pool.keys import key_for
from mulligan.engine.attempt.file_list import FileEntry, digest_of
from mulligan.engine.attempt.keys import secret_with_nodes
from mulligan.engine.attempt.signature import result_key
from mulligan.engine.errors import MulliganError
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.reports import job_text
from mulligan.engine.spec.files import Digest
from mulligan.engine.words import printable


class RemoteTraceback(Exception):  # noqa: N818
    """The cause of an exception that a call raised."""


class _Reply(Model):
    digest: Digest
    size: Annotated[int, Field(ge=0)]
    signature: str | None = None
    # The pickled reply, or None if it is in the store under its digest.
    pickle: Base64Bytes | None = None


async def key_for_replies(pool: PoolClient) -> bytes | None:
    """Return the key that checks replies. The embedded stack's is not used for a fleet that has none."""
    found = await key_for(pool)
    return secret_with_nodes(found.key) if found and found.is_the_pools else None


class ReplyReader:
    def __init__(self, pool: str, key: bytes | None, store: Store | None) -> None:
        self._pool, self._key, self._store = pool, key, store

    def value_of(self, job_id: str, record: Record) -> Any:
        """Return a call's value, or raise what it did. Blocks, and takes no id or store from the record."""
        # A call that raised is a failed job, whose result is the exception.
        if not (record.state is State.FAILED and record.result):
            job_text.if_succeeded(record)
        reply = self._checked_reply(job_id, record.result)
        if reply.pickle is not None:
            return _unpickled(job_id, io.BytesIO(reply.pickle))
        if not self._store:
            raise MulliganError(f"{job_id}: its value is said to be in a store, and it had none.")
        with tempfile.TemporaryDirectory(prefix="mulligan-") as folder:
            entry = FileEntry(path=REPLY_FILE, size=reply.size, digest=reply.digest)
            download(self._store, entry, file := Path(folder, REPLY_FILE), TransferProgress(reply.size))
            with file.open("rb") as stream:
                return _unpickled(job_id, stream)

    def _checked_reply(self, job_id: str, result: object) -> _Reply:
        if isinstance(result, dict) and "problem" in result:
            raise MulliganError(printable(f"{job_id}: {result['problem']}"))
        try:
            reply = _Reply.model_validate(result)
        except ValidationError:
            raise MulliganError(
                f"{job_id}: it ended without giving back a value. See `mulligan logs {job_id}`."
            ) from None
        if self._key:
            expected = signature_of(result_key(self._key, self._pool, job_id), reply.digest, reply.size)
            if not hmac.compare_digest(expected.encode(), (reply.signature or "").encode(errors="replace")):
                raise MulliganError(
                    f"{job_id}: its value is not signed with this client's key, so it was not unpickled. "
                    f"Give every node the same {KEY_VARIABLE}."
                )
        if reply.pickle is not None and digest_of(reply.pickle) != reply.digest:
            raise MulliganError(f"{job_id}: its value does not match its digest, so it was not unpickled.")
        return reply


def _unpickled(job_id: str, stream: BinaryIO) -> Any:
    remote = None
    try:
        remote = pickle.load(stream)
        value = pickle.load(stream)
        if remote and isinstance(value, tuple):
            kind, args, attributes = value
            value = _rebuilt(kind, args, attributes)
    except Exception as error:
        what = "exception" if remote else "value"
        raise MulliganError(printable(f"{job_id}: its {what} cannot be unpickled here: {error!r}.")) from (
            _cause(job_id, remote) if remote else error
        )
    if remote:
        raise value from _cause(job_id, remote)
    return value


def _rebuilt(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, object]) -> object:
    """Make an exception from its parts, without its class's own constructor, which may take others."""
    if issubclass(kind, BaseExceptionGroup):
        args = args[0], [_rebuilt(*each) if isinstance(each, tuple) else each for each in args[1]]
    built_in: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    error: BaseException = built_in.__new__(kind, *args)
    # This fills in what the built-in class derives from its arguments, such as `errno`.
    with suppress(TypeError):
        built_in.__init__(error, *args)
    error.args = args
    vars(error).update(attributes)
    return error


def _cause(job_id: str, remote: str) -> RemoteTraceback:
    return RemoteTraceback(printable(f"in job {job_id}\n{remote.rstrip()}"))
