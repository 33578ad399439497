"""Pickles calls and submits them as jobs. A call is in the signed spec, or named by a digest there."""

import base64
import inspect
import os
import pickle
import shlex
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from mulligan.activities.current_folder import current_folder
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import read_list, send
from mulligan.client.internal.calls import call_runner
from mulligan.client.internal.calls.call_runner import (
    CALL_FILE,
    CALL_VARIABLE,
    FOLDER_VARIABLE,
    OFFSET_BYTES,
    REPLY_FILE,
    RUNNER_VARIABLE,
    python_version,
    script_pickler,
)
from mulligan.client.internal.submit.staging import (
    NO_STORE,
    store_of,
    tied_to_stack,
)
from mulligan.client.internal.submit.submission import Submission
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.call_job import for_calls, with_shell_command
from mulligan.engine.errors import InputError
from mulligan.engine.spec.index_ranges import MOST_INDICES
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.source import Origin

# In base64 this still fits in one variable, of which Linux takes 128 KiB.
_MOST_INLINE_BYTES = 64 << 10
_MOST_BYTES_TO_COMPRESS = 4 << 20
# The store removes files that no job has used for a while.
_RESEND_SECONDS = 1800.0
_NO_FILES = "a call in a Docker image uses the store only if it has `inputs` or `outputs`."
# The runner gets its own namespace, which leaves `__main__` to the definitions of the caller's script.
_BOOTSTRAP = (
    "import os; names = {'__name__': 'mulligan_call'}; "
    f"source = os.environ.pop('{RUNNER_VARIABLE}'); exec(source, names); names['main'](source)"
)

Arguments = tuple[Sequence[object], Mapping[str, object]]


def write_calls(folder: Path, function: Callable[..., Any], calls: Iterable[Arguments]) -> int:
    """Write the file that `call_runner` reads, and return the number of calls."""
    if not callable(function):
        raise InputError(f"give a function, not a {type(function).__name__}.")
    script, offsets = vars(sys.modules["__main__"]), list[int]()
    # The script's classes and functions that the calls use. Each is sent once, with the function.
    used: dict[str, object] = {}

    def note(name: str, *, by_name: bool) -> bool:
        used[name] = script[name]
        return by_name

    with (folder / CALL_FILE).open("wb") as stream:
        for arguments in calls:
            if len(offsets) == MOST_INDICES:
                raise InputError(f"`map` takes at most {MOST_INDICES:,} items. Give each call several.")
            offsets.append(stream.tell())
            _dump(script_pickler(stream, partial(note, by_name=True), script), arguments, "an argument")
        offsets.insert(0, stream.tell())
        pickler, sent = script_pickler(stream, partial(note, by_name=False), script), 0
        _dump(pickler, function, "the function, or something that it refers to,")
        while more := dict(list(used.items())[sent:]):
            sent += len(more)
            _dump(pickler, more, "a class or a function among the arguments")
        pickler.dump({})
        stream.writelines(offset.to_bytes(OFFSET_BYTES, "big") for offset in reversed(offsets))
    return len(offsets) - 1


def _dump(pickler: pickle.Pickler, value: object, what: str) -> None:
    try:
        pickler.dump(value)
    except OSError:
        raise
    except Exception as error:
        raise InputError(f"{what} cannot be pickled: {error}. Make that inside the call.") from error


class CallSender:
    def __init__(self, submitter: Submitter, spec: JobSpec, store: Store | None, inputs: FileList) -> None:
        self.store = store
        self._submitter, self._spec, self._inputs = submitter, spec, inputs
        self._root, self._sent_at = current_folder() if inputs.entries else Path(), time.time()

    @classmethod
    async def start(cls, submitter: Submitter, spec: JobSpec, interpreter: str) -> Self:
        """Check the options and send the inputs, once for all calls."""
        pool, config = submitter.pool, await submitter.pool.config()
        [(spec, _)] = await submitter.stage(Bundle(jobs=[(spec, Origin())]), config)
        # A pod would need a sidecar for files that few calls have.
        may_be_pod = spec.image and spec.needs_runtime is not Runtime.PROCESS
        uses_files = spec.has_files or not may_be_pod
        store, inputs = store_of(pool, config.settings) if uses_files else None, FileList(entries=())
        if store and spec.inputs_digest:
            inputs = await store.run(partial(read_list, store, spec.inputs_digest))
        spec = spec.but(
            store=store.location if store else spec.store,
            sent_from=None,
            job_set_id=spec.job_set_id or f"calls-{os.urandom(4).hex()}",
            env=spec.env | {RUNNER_VARIABLE: inspect.getsource(call_runner)},
        )
        [(spec, _)] = tied_to_stack(pool, [(spec, Origin())], config.settings)
        command = f"exec {interpreter} -c {shlex.quote(_BOOTSTRAP)}"
        if store:
            spec = with_shell_command(spec, command, FOLDER_VARIABLE, REPLY_FILE)
        else:
            spec = spec.but(command=command)
        return cls(submitter, spec, store, inputs)

    async def prepare(self, folder: Path, name: str, inline: str | None, count: int | None) -> Submission:
        """Make a job of the calls that `write_calls` put in the folder. `inline` is from `inline_calls`."""
        call = python_version() + (f":{inline}" if inline else "")
        named = self._spec.but(name=name, states_name=True)
        spec = for_calls(named.but(env=named.env | {CALL_VARIABLE: call}), count)
        if self.store and self._inputs.entries and time.time() > self._sent_at + _RESEND_SECONDS:
            await send(self.store, self._root, self._inputs)
            self._sent_at = time.time()
        if not inline:
            spec = spec.but(inputs=(*spec.inputs, CALL_FILE), inputs_digest=await self._send_file(folder))
        [submission] = await self._submitter.sign([(spec, Origin())])
        return submission

    async def _send_file(self, folder: Path) -> str:
        if not (store := self.store):
            may_be_pod = self._spec.image and self._spec.needs_runtime is not Runtime.PROCESS
            cause = _NO_FILES if may_be_pod else NO_STORE
            raise InputError(
                f"the function and its arguments take over {_MOST_INLINE_BYTES >> 10} KiB, and {cause}"
            )
        own, _ = await store.run(partial(list_inputs, folder, [CALL_FILE]))
        others = (each for each in self._inputs.entries if each.path != CALL_FILE)
        entries = (*others, *(each.but(mode=0o644) for each in own.entries))
        return await send(store, folder, FileList(entries=entries))


def inline_calls(folder: Path) -> str | None:
    """Compress the calls into text for a spec, or return None if they are too large for one."""
    if (file := folder / CALL_FILE).stat().st_size > _MOST_BYTES_TO_COMPRESS:
        return None
    packed = zlib.compress(file.read_bytes())
    return base64.b64encode(packed).decode() if len(packed) <= _MOST_INLINE_BYTES else None
