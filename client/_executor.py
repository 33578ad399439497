"""Runs Python calls as jobs. Its public names are permanent."""

import asyncio
import concurrent.futures
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from temporalio.client import Client as TemporalClient

from mulligan.activities.threads import DaemonThreads
from mulligan.client.internal.blocking import block, in_background
from mulligan.client.internal.calls.call_replies import ReplyReader, key_for_replies
from mulligan.client.internal.calls.call_sender import Arguments, CallSender, inline_calls, write_calls
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.client.internal.pool.client import PoolClient, pool_name
from mulligan.client.internal.pool.connection import (
    connect,
    plain_errors,
    refuse_fork,
    with_our_converter,
)
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine import names
from mulligan.engine.documents.call_job import NOT_FOR_CALLS, interpreter_command, job_name
from mulligan.engine.documents.python_job import Job, Word, spec_of
from mulligan.engine.errors import InputError, WaitTimeoutError
from mulligan.engine.job.record import Record
from mulligan.engine.job.state import State
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.job import JobSpec

log = logging.getLogger("mulligan.client")

# These threads unpickle values and run futures' callbacks, which may block, or call the executor.
_THREADS = 8
# How long `cancel` waits for Temporal. The request goes on after that.
_CANCEL_SECONDS = 5.0
# `map` gives what has already ended even after its timeout, and has this long to read it.
_LAST_LOOK_SECONDS = 1.0

P = ParamSpec("P")
T = TypeVar("T")


class _CallFuture(Future[Any]):
    """A call's future. Only the process that submitted the call may wait or cancel, and not a fork."""

    def __init__(self) -> None:
        super().__init__()
        self._process = os.getpid()

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            refuse_fork()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.done():
            refuse_fork()
        return super().exception(timeout)

    def cancel(self) -> bool:
        return self._process == os.getpid() and super().cancel()


@dataclass(eq=False)
class _Submitted:
    """A call's job, or the array of a `map`."""

    id: str
    is_array: bool
    future: _CallFuture = field(default_factory=_CallFuture)
    # Done once the job has ended, and the future's callbacks have run.
    following: Future[None] | None = None


class Executor(concurrent.futures.Executor):
    """An executor that runs each call as a job. Its options are those of `Job`."""

    def __init__(
        self,
        temporal: TemporalClient | None = None,
        *,
        pool: str | None = None,
        python: Word | Sequence[Word] | None = None,
        **options: Any,
    ) -> None:
        """Connect to the pool. `python` starts the interpreter on a node, by default its agent's own."""
        spec, interpreter = _spec_with(options), _interpreter(python)
        if not isinstance(temporal, TemporalClient | None):
            raise InputError(f"give a Temporal client or nothing, not a {type(temporal).__name__}.")
        self._name = options.get("name") and spec.name
        self._is_shut_down = False
        self._pool = PoolClient(with_our_converter(temporal or block(connect())), pool_name(pool))
        self._jobs, self._submitter = JobClient(self._pool), Submitter(self._pool)
        self._watcher = Watcher(self._jobs, log.warning)
        with plain_errors(self._pool.client):
            self._sender = block(CallSender.start(self._submitter, spec, interpreter))
        self._replies = ReplyReader(self._pool.name, block(key_for_replies(self._pool)), self._sender.store)
        self._threads, self._settling = DaemonThreads(_THREADS), asyncio.Semaphore(_THREADS)
        self._unfinished: dict[str, _Submitted] = {}
        # Held during a submission, so that `shutdown` sees every job. The event loop never takes it.
        self._submitting = threading.Lock()
        self._process = os.getpid()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Submit a call. Return once its job is durable. `cancel` stops the job, even if it runs."""
        submitted, _ = self._submit(fn, [(args, kwargs)], is_array=False)
        assert submitted
        return submitted.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Submit one array, and yield its values in order. Packs take the place of `chunksize`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        array, count = self._submit(fn, ((args, {}) for args in zip(*iterables, strict=False)), is_array=True)
        return self._values(array, count, deadline) if array else iter(())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. `cancel_futures` cancels those not started, and each unfinished `map`."""
        if self._process != os.getpid():
            # The calls so far are the parent's.
            self._is_shut_down = True
            return
        with self._submitting:
            self._is_shut_down = True
            unfinished = list(self._unfinished.copy().values())
        if cancel_futures:
            # The last first, so that no waiting job takes the place of one that was just cancelled.
            for each in reversed(unfinished):
                if not each.future.done() and (each.is_array or not block(self._has_started(each.id))):
                    each.future.cancel()
        if wait:
            concurrent.futures.wait([each.following for each in unfinished if each.following])

    def _submit(
        self, function: Callable[..., Any], calls: Iterable[Arguments], *, is_array: bool
    ) -> tuple[_Submitted | None, int]:
        self._require_open()
        with tempfile.TemporaryDirectory(prefix="mulligan-") as name:
            if not (count := write_calls(folder := Path(name), function, calls)):
                return None, 0
            label, size = self._name or job_name(function), count if is_array else None
            with plain_errors(self._pool.client):
                submission = block(self._sender.prepare(folder, label, inline_calls(folder), size))
        with self._submitting:
            self._require_open()
            block(self._submitter.send([submission]))
            submitted = self._unfinished[submission.id] = _Submitted(submission.id, is_array)
            submitted.future.add_done_callback(partial(self._stop_if_cancelled, submission.id))
            submitted.following = in_background(self._follow(submitted))
        return submitted, count

    def _require_open(self) -> None:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")

    async def _follow(self, submitted: _Submitted) -> None:
        ending: Record | Exception
        try:
            with plain_errors(self._pool.client):
                ending = await self._watcher.wait(submitted.id)
        except Exception as error:
            ending = error
        async with self._settling:
            await self._threads.call(partial(self._settle, submitted, ending))
        del self._unfinished[submitted.id]

    def _settle(self, submitted: _Submitted, ending: Record | Exception) -> None:
        future = submitted.future
        if future.cancelled():
            return
        try:
            if isinstance(ending, Exception):
                raise ending
            value = None if submitted.is_array else self._replies.value_of(submitted.id, ending)
        except BaseException as error:
            settle = partial(future.set_exception, error)
        else:
            settle = partial(future.set_result, value)
        with suppress(InvalidStateError):
            settle()

    def _stop_if_cancelled(self, job_id: str, future: Future[Any]) -> None:
        if future.cancelled():
            # Only this wakes `wait` and `as_completed`.
            future.set_running_or_notify_cancel()
            stopping = in_background(self._watcher.patiently(lambda: self._jobs.cancel([job_id])))
            with suppress(TimeoutError), plain_errors(self._pool.client):
                stopping.result(_CANCEL_SECONDS)

    async def _has_started(self, job_id: str) -> bool:
        with plain_errors(self._pool.client):
            record = await self._watcher.patiently(lambda: self._jobs.record(job_id))
        return bool(record.attempts)

    def _values(self, array: _Submitted, count: int, deadline: float | None) -> Iterator[Any]:
        """Yield an array's values. As in the standard library, ending early cancels the rest."""
        try:
            for index in range(count):
                job_id = names.index_id(array.id, index)
                record = block(self._index_record(array, job_id, deadline))
                if not record or (record.state is State.CANCELLED and array.future.cancelled()):
                    raise CancelledError
                yield self._replies.value_of(job_id, record)
        except BaseException:
            array.future.cancel()
            raise

    async def _index_record(self, array: _Submitted, job_id: str, deadline: float | None) -> Record | None:
        """Wait for an index's record. Return None if the array was cancelled before it came to it."""
        seconds = None if deadline is None else deadline - time.monotonic()
        try:
            async with asyncio.timeout(
                _LAST_LOOK_SECONDS if seconds is not None and seconds <= 0 else seconds
            ):
                with plain_errors(self._pool.client):
                    if seconds is None or seconds > 0:
                        return await self._watcher.wait_alone(job_id)
                    if (record := await self._jobs.record(job_id)).state.is_final:
                        return record
        except TimeoutError:
            pass
        except InputError:
            with plain_errors(self._pool.client):
                if (await self._jobs.record(array.id)).state is State.CANCELLED:
                    return None
            raise
        raise WaitTimeoutError(f"{job_id} has not ended within the timeout of `map`, which is now cancelled.")


def _spec_with(options: dict[str, Any]) -> JobSpec:
    known = [each.name for each in fields(Job) if each.name not in NOT_FOR_CALLS]
    for name in options:
        if name not in known:
            fix = NOT_FOR_CALLS.get(name) or suggest(name, known, "It takes the options of Job.")
            raise InputError(f"{name}: Executor does not take it. {fix}")
    # The options are checked as an array's, since `pack` and `max_parallel` are for `map`.
    return spec_of(Job("call", array=1, **options))


def _interpreter(python: Word | Sequence[Word] | None) -> str:
    if python is None or (isinstance(python, str) and python.strip()):
        return interpreter_command(python)
    words: Sequence[Any] = python if isinstance(python, list | tuple) else [python]
    if not (words and all(isinstance(word, str | os.PathLike) and str(word).strip() for word in words)):
        raise InputError('python: give a command, such as "uv run python", or its words as a list.')
    return interpreter_command([os.fspath(word) for word in words])
