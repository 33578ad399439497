"""Runs one call inside its job. Its source travels with the job, so the interpreter needs only cloudpickle.

A call's file holds one pickle of arguments for each index. Then come the function, and the classes and
functions of its script, in pickles that share a memo. Last is where each part begins, in reverse: the
function's place ends the file. A reply holds two pickles: a traceback or None, and the value.
"""

import binascii
import functools
import hashlib
import hmac
import io
import json
import os
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

RUNNER_VARIABLE = "MULLIGAN_CALL_RUNNER"
# The Python version and, for a call that is not in CALL_FILE, a colon and the file, compressed.
CALL_VARIABLE = "MULLIGAN_CALL"
# Where the two files are. It is set only if there is a store.
FOLDER_VARIABLE = "MULLIGAN_CALL_FOLDER"
CALL_FILE, REPLY_FILE = ".mulligan-call", ".mulligan-reply"
OFFSET_BYTES = 8
# In base64, this leaves room for the signature in a result of 64 KiB.
MOST_INLINE_REPLY_BYTES = 47 << 10
_MOST_PROBLEM_CHARACTERS, _MOST_LINE_CHARACTERS = 4_000, 280
# A pod's result is its termination message, of 4 KiB. After a failure that must also hold its last words.
POD_RESULT_FILE = "/dev/termination-log"
_MOST_POD_FAILURE_BYTES, _LAST_WORDS_BYTES = 2_100, 900
# The lengths to which an exception's texts are cut, in turn, until it fits a reply.
_CUT_LENGTHS = (8_000, 2_000, 500, 100)


class _CallError(Exception):
    """The reason why there is no reply, which goes back as text."""


def python_version() -> str:
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


def signature_of(key: bytes, digest: str, size: int) -> str:
    return hmac.new(key, f"{digest}:{size}".encode(), hashlib.sha256).hexdigest()


class _ReplyWriter:
    """A writer that moves to a file once a reply outgrows a result, so no value is in memory twice."""

    def __init__(self, folder: "str | None", room: int = MOST_INLINE_REPLY_BYTES) -> None:
        self._folder, self._room, self._hash, self._size = folder, room, hashlib.sha256(), 0
        self._start = bytearray()
        self._file: io.BufferedWriter | None = None

    def write(self, data: bytes) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._hash.update(view)
        self._size += len(view)
        if self._size <= self._room:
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


def script_pickler(stream: Any, by_name: "Callable[[str], bool]", script: "dict[str, Any]") -> Any:
    """Make a cloudpickle pickler that asks `by_name` whether to only name a definition of the script."""
    pickler = _pickler_class()(stream)
    pickler.by_name, pickler.script = by_name, script
    return pickler


@functools.lru_cache
def _pickler_class() -> Any:
    import cloudpickle

    cached = functools._lru_cache_wrapper

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if type(value) is functools.cached_property:
                # Up to Python 3.11 it holds a lock.
                return functools.cached_property, (value.func,), {"attrname": value.attrname}
            if isinstance(value, type | types.FunctionType | cached) and value.__module__ == "__main__":
                outermost, *inner = value.__qualname__.split(".")
                found = self.script.get(outermost)
                for name in inner:
                    found = getattr(found, name, None)
                if found is value and self.by_name(outermost):
                    return NotImplemented
                if isinstance(value, cached):
                    # It would go by name alone, and the job lacks the script.
                    own = {name: each for name, each in vars(value).items() if name != "cache_parameters"}
                    return functools.lru_cache(**value.cache_parameters()), (value.__wrapped__,), own
            return super().reducer_override(value)

    return Pickler


def _open_call(inline: str, folder: "str | None") -> BinaryIO:
    if inline:
        return io.BytesIO(zlib.decompress(binascii.a2b_base64(inline)))
    return open(os.path.join(folder or "", CALL_FILE), "rb")


def _unpickler_at(stream: BinaryIO, part: int) -> pickle.Unpickler:
    stream.seek(-OFFSET_BYTES * (part + 1), os.SEEK_END)
    stream.seek(int.from_bytes(stream.read(OFFSET_BYTES), "big"))
    return pickle.Unpickler(stream)


def read_function(inline: str, folder: "str | None") -> "tuple[Any, dict[str, Any]]":
    """Return the function, and the classes and functions of its script by name."""
    with _open_call(inline, folder) as stream:
        unpickler, script = _unpickler_at(stream, 0), {}
        function = unpickler.load()
        for more in iter(unpickler.load, {}):
            script.update(more)
    return function, script


def _stand_in_for_script(script: "dict[str, Any]", source: str, inline: str, folder: "str | None") -> None:
    """Put the script's definitions where pickle looks for them, here and in a process that is spawned."""
    main_module = sys.modules["__main__"]
    vars(main_module).update(script)
    beside = os.environ["MULLIGAN_RESULT_FILE"]
    # A pod's /tmp is its own, and its /dev is root's.
    file = "/tmp/mulligan-main.py" if beside == POD_RESULT_FILE else f"{beside}.main.py"
    # A call that spawns nothing must also run where nothing can be written.
    with suppress(OSError):
        with open(file, "w", encoding="utf-8") as stream:
            stream.write(
                f"_runner = {{'__name__': {__name__!r}}}\nexec({source!r}, _runner)\n"
                f"globals().update(_runner['read_function']({inline!r}, {folder!r})[1])\n"
            )
        # multiprocessing runs this file in each process that it spawns, and makes that its `__main__`.
        main_module.__file__ = file


def _traceback_of(error: BaseException) -> str:
    """Format an error's traceback, without the frame that caught it."""
    import traceback

    below = error.__traceback__.tb_next if error.__traceback__ else None
    return "".join(traceback.format_exception(type(error), error, below))


def _last_words(error: BaseException, remote: str) -> str:
    """End a traceback with a line that names the exception, which a long message would push out of sight."""
    import traceback

    # A syntax error's place comes first, indented.
    lines = traceback.format_exception_only(type(error), error)
    named = " ".join(next(each for each in lines if not each.startswith(" ")).split())[:_MOST_LINE_CHARACTERS]
    return remote if remote.endswith(f"\n{named}\n") else f"{remote}{named}\n"


def _cut(text: str, length: "int | None") -> str:
    return (
        text if not length or len(text) <= length else f"{text[: length // 2]} [...] {text[-length // 2 :]}"
    )


class _Replier:
    """Makes the result of a call. The script's definitions go by name, and so arrive as the caller's own."""

    def __init__(self, key: "str | None", folder: "str | None", script: "dict[str, Any]") -> None:
        self._key, self._folder, self._script = key, folder, script

    def for_value(self, value: object) -> "dict[str, object]":
        try:
            return self._result(None, value, _ReplyWriter(self._folder))
        except (_CallError, OSError):
            raise
        except Exception as error:
            raise _CallError(f"its value cannot be pickled: {error!r}.") from None

    def for_exception(self, error: BaseException, remote: str) -> "dict[str, object]":
        """Send the exception whole, or else cut to fit. Only a gang's first replica has its files kept."""
        folder, room = self._folder, MOST_INLINE_REPLY_BYTES
        if os.environ.get("MULLIGAN_RANK", "0") != "0":
            folder, room = None, max(room // int(os.environ["MULLIGAN_REPLICAS"]), _MOST_POD_FAILURE_BYTES)
        if os.environ["MULLIGAN_RESULT_FILE"] == POD_RESULT_FILE:
            room = _MOST_POD_FAILURE_BYTES
        for length in (None, *_CUT_LENGTHS):
            with suppress(_CallError):
                sent = self._sendable(error, length)
                return self._result(_cut(remote, length), sent, _ReplyWriter(folder, room))
        return {}

    def _result(self, remote: "str | None", value: object, reply: _ReplyWriter) -> "dict[str, object]":
        pickle.dump(remote, reply)
        script_pickler(reply, lambda _: True, self._script).dump(value)
        return reply.as_result(self._key)

    def _pickled(self, value: object) -> "bytes | None":
        """Return a value's pickle, or None if there is none that can be read again."""
        try:
            script_pickler(stream := io.BytesIO(), lambda _: True, self._script).dump(value)
            pickle.loads(stream.getvalue())
        except Exception:
            return None
        return stream.getvalue()

    def _sendable(self, error: BaseException, length: "int | None") -> object:
        """Return an error, or its parts if pickle, which calls its class with `args`, would garble it.

        Text stands in for a part that cannot be pickled, or that is longer than `length`.
        """

        def fitting(value: object) -> "bytes | None":
            data = self._pickled(value)
            return data if data and len(data) <= (length or len(data)) else None

        def part(value: object) -> object:
            if fitting(value):
                return value
            with suppress(Exception):
                return _cut(value if isinstance(value, str) else repr(value), length)
            return object.__repr__(value)

        with suppress(Exception):
            whole = not isinstance(error, BaseExceptionGroup) and fitting(error)
            if whole and str(pickle.loads(whole)) == str(error):
                return error
        kind = next(
            each for each in type(error).__mro__ if issubclass(each, BaseException) and self._pickled(each)
        )
        args = tuple(map(part, error.args))
        if isinstance(error, BaseExceptionGroup):
            args = part(error.message), [self._sendable(each, length) for each in error.exceptions]
        return kind, args, {name: part(each) for name, each in vars(error).items()}


def _check_interpreter(version: str) -> None:
    if version != python_version():
        raise _CallError(
            f"it was sent from {version}, and {sys.executable} on its node is {python_version()}. "
            "Use the same version on both, or name another interpreter with `python`."
        )
    try:
        import cloudpickle  # noqa: F401
    except ImportError:
        raise _CallError(
            f"{sys.executable} on its node lacks cloudpickle. Add it to that environment, "
            "as with `uv add cloudpickle` for a project of uv."
        ) from None


def _call(source: str) -> "tuple[dict[str, object], int, str]":
    """Make the call. Return the job's result, its exit code, and its last words if it failed."""
    key, folder = os.environ.pop("MULLIGAN_RESULT_KEY", None), os.environ.pop(FOLDER_VARIABLE, None)
    version, _, inline = os.environ.pop(CALL_VARIABLE).partition(":")
    _check_interpreter(version)
    sys.path.insert(0, os.getcwd())
    try:
        function, script = read_function(inline, folder)
        _stand_in_for_script(script, source, inline, folder)
        with _open_call(inline, folder) as stream:
            args, kwargs = _unpickler_at(stream, 1 + int(os.environ.get("MULLIGAN_INDEX", "0"))).load()
    except Exception as error:
        fix = " Bring your own modules with `inputs`, and packages with `python`."
        raise _CallError(
            f"its node cannot unpickle the call: {error!r}.{fix if isinstance(error, ImportError) else ''}"
        ) from None
    # A process that the function forked may return here too, and must not answer.
    replier, own_process = _Replier(key, folder, script), os.getpid()
    try:
        value = function(*args, **kwargs)
    except BaseException as error:
        if os.getpid() != own_process:
            raise
        code = error.code if isinstance(error, SystemExit) else None
        remote = _traceback_of(error)
        exit_code = (isinstance(code, int) and code % 256) or 1
        return replier.for_exception(error, remote), exit_code, _last_words(error, remote)
    if os.getpid() != own_process:
        sys.exit()
    return replier.for_value(value), 0, ""


def main(source: str) -> None:
    """Run the call, and exit as a script would. `source` is this file's text."""
    result_file = os.environ["MULLIGAN_RESULT_FILE"]
    try:
        result, exit_code, last_words = _call(source)
    except _CallError as error:
        result = {"problem": str(error)[:_MOST_PROBLEM_CHARACTERS].encode(errors="replace").decode()}
        exit_code, last_words = 1, f"mulligan: {error}\n"
    # Not `sys.stderr`, which the function may have replaced.
    with suppress(ValueError, OSError):
        print(last_words, end="", file=sys.__stderr__, flush=True)
    with open(result_file, "wb") as stream:
        if result_file == POD_RESULT_FILE:
            stream.write(last_words.encode(errors="replace")[-_LAST_WORDS_BYTES:])
        stream.write(json.dumps(result).encode())
    sys.exit(exit_code)
