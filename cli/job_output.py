"""Gives `run` the standard output of its job's last attempt, whole, and shows standard error as it comes."""

import asyncio
import time
from functools import partial

from temporalio.service import RPCError

from mulligan.activities.threads import DaemonThreads
from mulligan.cli.redirects import STDERR, STDOUT, RewindableFile, has_lost_its_reader, stdout_kind, write_all
from mulligan.cli.render.terminal import tell, warn
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.logs import Output, has_log
from mulligan.client.internal.jobs.streams import StreamReader
from mulligan.client.internal.jobs.watcher import Watcher
from mulligan.engine.errors import InputError, MulliganError, UnavailableError
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.job.state import State

_HELD = "Standard output is held until no retry can follow. To watch every attempt's as it comes, use --live."
# A short job's own standard error comes before that notice.
_NOTICE_SECONDS = 1.0
# How long the output of a job that succeeded is waited for, as while its node's agent restarts.
_PATIENCE_SECONDS = 30.0


class JobOutput:
    """The copier of a job's output. What is held stays on the node, and is read again at the end."""

    def __init__(self, jobs: JobClient, *, is_live: bool) -> None:
        self._jobs, self._watcher, kind = jobs, Watcher(jobs, warn), stdout_kind()
        self._is_live = is_live or kind == "terminal"
        self._file = RewindableFile.of(STDOUT) if kind == "file" and not is_live else None
        # A reader that stalls must not hold up Ctrl-C.
        self._writing = DaemonThreads(1)
        self._reader: StreamReader | None = None
        # The offset in the latest attempt's stream from which standard output has not been written.
        self._held_from: int | None = None
        self._notice: asyncio.TimerHandle | None = None
        self._has_told = False
        self._has_stale_output = False
        self.stderr_error: OSError | None = None

    async def follow(self, record: JobRecord, number: int) -> None:
        """Copy one attempt's output until it ends, in place of the attempt's before it."""
        if self._reader:
            await self._rewind()
            await self.discard(record)
        self._reader, self._held_from = None, None
        if not has_log(record.attempts[number - 1]):
            return
        self._reader = reader = StreamReader(self._jobs, number)
        reader.skips_stdout = not (self._is_live or self._file)
        while True:
            try:
                async for offset, output in reader.read(record, follow=True):
                    await self._take(output, offset)
                break
            except RPCError:
                record = await self._watcher.patiently(partial(self._jobs.one_job, record.id))
                if record.attempts[number - 1].finished_at or record.state.is_final:
                    break
                await asyncio.sleep(1)
            except (UnavailableError, InputError):
                # If this attempt is the last, `finish` tries again and says what is wrong.
                break
        if self._notice:
            self._tell_of_holding()

    async def finish(self, record: Record) -> str | None:
        """Write what is left of a job that has ended. Return the reason if its output is not whole."""
        if not (isinstance(record, JobRecord) and record.attempts):
            return None
        if not self._reader or self._reader.number != len(record.attempts):
            await self.follow(record, len(record.attempts))
        if not ((reader := self._reader) and has_log(record.attempts[-1])):
            return None
        try:
            await self._write_rest(record, reader)
            if self.stderr_error:
                raise self.stderr_error
        except BrokenPipeError:
            await self.discard(record)
            raise
        except (MulliganError, RPCError) as error:
            return str(error)
        except OSError as error:
            return f"it cannot be written: {error.strerror}."
        await self.discard(record)
        if self._has_stale_output:
            return "another program changed the file, so an earlier attempt's could not be taken out."
        if reader.is_complete or record.attempts[-1].exit_code is None:
            return None
        return f"node {record.attempts[-1].node} could not keep all of it."

    async def discard(self, record: Record) -> None:
        if self._reader and isinstance(record, JobRecord):
            await self._reader.discard(record)

    async def _take(self, output: Output, offset: int) -> None:
        file = self._file if self._held_from is None else None
        if output.is_stderr:
            written = await self._add(file, output.data) if file and file.has_stderr else 0
            await self._write_stderr(output.data[written:])
            if self.stderr_error:
                raise self.stderr_error
        elif self._is_live:
            await self._write(STDOUT, output.data)
        elif not self._file and has_lost_its_reader(STDOUT):
            # By hand this write would end the command.
            raise BrokenPipeError
        elif self._held_from is None:
            written = await self._add(file, output.data) if file else 0
            if not file or written < len(output.data):
                self._held_from = offset + written
                self._notice = asyncio.get_running_loop().call_later(_NOTICE_SECONDS, self._tell_of_holding)

    async def _write_rest(self, record: JobRecord, reader: StreamReader) -> None:
        shown = reader.offset
        if self._held_from is not None:
            reader.offset, reader.is_complete = self._held_from, False
        reader.skips_stdout = False
        patience = _PATIENCE_SECONDS if record.state is State.SUCCEEDED else 0
        give_up = time.monotonic() + patience
        while not reader.is_complete:
            try:
                async for offset, output in reader.read(record, follow=False):
                    if output.is_stderr:
                        await self._write_stderr(output.data[max(shown - offset, 0) :])
                    else:
                        await self._write(STDOUT, output.data)
                    give_up = time.monotonic() + patience
                return
            except (UnavailableError, RPCError):
                if time.monotonic() >= give_up:
                    raise
                await asyncio.sleep(1)

    async def _rewind(self) -> None:
        if self._file and not await self._writing.call(self._file.rewind):
            self._file, self._has_stale_output = None, True

    async def _add(self, file: RewindableFile, data: bytes) -> int:
        return await self._writing.call(partial(file.add, data))

    async def _write(self, descriptor: int, data: bytes) -> None:
        if data:
            await self._writing.call(partial(write_all, descriptor, data))

    async def _write_stderr(self, data: bytes) -> None:
        """Keep a failure for later, since the standard output that is held can still be written."""
        try:
            await self._write(STDERR, data)
        except OSError as error:
            self.stderr_error = error

    def _tell_of_holding(self) -> None:
        if not self._has_told:
            self._has_told = True
            tell(_HELD)
