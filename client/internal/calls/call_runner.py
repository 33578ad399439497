"""Runs one call inside its job. Its source travels with the job, so the interpreter needs only cloudpickle.

A call's file holds the function's pickle, one pickle of arguments for each index, and then where each of
those begins, the last index first. A reply holds two pickles: a traceback or None, and the value.
"""

import binascii
import hashlib
import hmac
import io
import json
import os
import pickle
import sys
import zlib

RUNNER_VARIABLE = "MULLIGAN_CALL_RUNNER"
# The Python version and, for a call that is not in CALL_FILE, a colon and the file, compressed.
CALL_VARIABLE = "MULLIGAN_CALL"
# Where the two files are. It is set only if there is a store.
FOLDER_VARIABLE = "MULLIGAN_CALL_FOLDER"
CALL_FILE, REPLY_FILE = ".mulligan-call", ".mulligan-reply"
OFFSET_BYTES = 8
# In base64, this leaves room for the signature in a result of 64 KiB.
MOST_INLINE_REPLY_BYTES = 47 << 10
_MOST_PROBLEM_CHARACTERS = 4_000


class _CallError(Exception):
    """The reason why there is no reply, which goes back as text."""


def python_version() -> str:
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


def signature_of(key: bytes, digest: str, size: int) -> str:
    return hmac.new(key, f"{digest}:{size}".encode(), hashlib.sha256).hexdigest()


class _ReplyWriter:
    """A writer that moves to a file once a reply outgrows a result, so no value is in memory twice."""

    def __init__(self, folder: "str | None") -> None:
        self._folder, self._hash, self._size = folder, hashlib.sha256(), 0
        self._start = bytearray()
        self._file: io.BufferedWriter | None = None

    def write(self, data: bytes) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._hash.update(view)
        self._size += len(view)
        if self._size <= MOST_INLINE_REPLY_BYTES:
            self._start += view
            return
        if not self._folder:
            raise _CallError(
                f"what it gave back takes over {MOST_INLINE_REPLY_BYTES >> 10} KiB, and the job has no "
                "store. Apply Settings with `store:`, or return less."
            )
        if not self._file:
            self._file = open(os.path.join(self._folder, REPLY_FILE), "wb")  # noqa: SIM115
            self._file.write(self._start)
        self._file.write(view)

    def as_result(self, key: "str | None") -> "dict[str, object]":
        if self._file:
            self._file.close()
        digest = self._hash.hexdigest()
        return {
            "digest": digest,
            "size": self._size,
            "signature": signature_of(bytes.fromhex(key), digest, self._size) if key else None,
            "pickle": None if self._file else binascii.b2a_base64(self._start, newline=False).decode(),
        }


def _traceback_of(error: BaseException) -> str:
    """Format an error's traceback, without the frame that caught it."""
    import traceback

    below = error.__traceback__.tb_next if error.__traceback__ else None
    return "".join(traceback.format_exception(type(error), error, below))


def _call(inline: str, folder: "str | None") -> "tuple[str | None, object]":
    """Make the call. Return the traceback and the exception, or None and the value."""
    index = int(os.environ.get("MULLIGAN_INDEX", "0"))
    try:
        with (
            io.BytesIO(zlib.decompress(binascii.a2b_base64(inline)))
            if inline
            else open(os.path.join(folder or "", CALL_FILE), "rb")
        ) as stream:
            function = pickle.load(stream)
            stream.seek(-OFFSET_BYTES * (index + 1), os.SEEK_END)
            stream.seek(int.from_bytes(stream.read(OFFSET_BYTES), "big"))
            args, kwargs = pickle.load(stream)
    except Exception as error:
        fix = " Bring your own modules with `inputs`, and packages with `python`."
        raise _CallError(
            f"its node cannot unpickle the call: {error!r}.{fix if isinstance(error, ImportError) else ''}"
        ) from None
    try:
        return None, function(*args, **kwargs)
    except BaseException as error:
        print(remote := _traceback_of(error), end="", file=sys.stderr)
        return remote, error


def _sendable(error: object) -> object:
    """Return an error, or its parts if pickle, which calls the class with `args`, would fail or garble it."""
    import cloudpickle

    try:
        if str(pickle.loads(cloudpickle.dumps(error))) == str(error):
            return error
    except Exception:
        pass
    return type(error), getattr(error, "args", ()), vars(error)


def _result() -> "dict[str, object]":
    key, folder = os.environ.pop("MULLIGAN_RESULT_KEY", None), os.environ.pop(FOLDER_VARIABLE, None)
    version, _, inline = os.environ.pop(CALL_VARIABLE).partition(":")
    if version != python_version():
        raise _CallError(
            f"it was sent from {version}, and {sys.executable} on its node is {python_version()}. "
            "Use the same version on both, or name another interpreter with `python`."
        )
    try:
        import cloudpickle
    except ImportError:
        raise _CallError(
            f"{sys.executable} on its node lacks cloudpickle. Add it to that environment, "
            "as with `uv add cloudpickle` for a project of uv."
        ) from None
    sys.path.insert(0, os.getcwd())
    remote, value = _call(inline, folder)
    reply = _ReplyWriter(folder)
    try:
        pickle.dump(remote, reply)
        cloudpickle.dump(_sendable(value) if remote else value, reply)
    except (_CallError, OSError):
        raise
    except Exception as error:
        what = "exception" if remote else "value"
        raise _CallError(f"its {what} cannot be pickled: {error!r}.\n{remote or ''}".strip()) from None
    return reply.as_result(key)


def main() -> None:
    result_file, own_process = os.environ["MULLIGAN_RESULT_FILE"], os.getpid()
    try:
        result = _result()
    except _CallError as error:
        print(f"mulligan: {error}", file=sys.stderr)
        result = {"problem": str(error)[:_MOST_PROBLEM_CHARACTERS].encode(errors="replace").decode()}
    # A process that the function forked may return here too.
    if os.getpid() == own_process:
        with open(result_file, "w") as stream:
            json.dump(result, stream)
