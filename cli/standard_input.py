"""A command's own standard input: sent to the store for `--stdin`, and otherwise mentioned."""

import fcntl
import os
import select
import stat
import struct
import sys
import termios
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from mulligan.activities.store.file_lists import digest_and_size
from mulligan.activities.store.transfer import send
from mulligan.activities.threads import DaemonThreads
from mulligan.cli.render.progress import transfer_meter
from mulligan.cli.render.terminal import tell, warn
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.submit.staging import NO_STORE, store_of
from mulligan.engine.attempt.file_list import MOST_BYTES, FileEntry, FileList
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.files import STDIN_FILE

_STDIN = 0
_READ_BYTES = 1 << 20
ONLY_FOR_COMMANDS = "--stdin: this is for a command after `--`. In a file of jobs or a script, use `<`."


def mention_unread_input() -> bool:
    """Warn if a pipe or a file has input waiting, and return whether it has. An idle pipe is common."""
    with suppress(OSError):
        if stat.S_ISREG((found := os.fstat(_STDIN)).st_mode):
            waiting = found.st_size - os.lseek(_STDIN, 0, os.SEEK_CUR)
        else:
            [waiting] = struct.unpack("i", fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4)))
        if waiting > 0 and not os.isatty(_STDIN):
            warn("standard input is not read: a job's is empty. To give it to the job, use --stdin.")
            return True
    return False


async def attach_stdin(bundle: Bundle, pool: PoolClient, config: Config) -> None:
    """Read standard input to its end, put it in the store, and name it in the bundle's job."""
    if not sys.stdin:
        raise InputError("--stdin: standard input is closed.")
    # Input from a pipe cannot be had again, so what would refuse the job comes first.
    bundle.check_jobs(config)
    if not (store := store_of(pool, config.settings)):
        raise InputError(f"--stdin: {NO_STORE}")
    await store.run(store.check)
    if os.isatty(_STDIN):
        tell("Reading standard input. End it with Ctrl-D.")
    with TemporaryDirectory(prefix="mulligan-") as folder:
        digest, size = await DaemonThreads(1).call(partial(_save, Path(folder, STDIN_FILE)))
        listed = FileList(entries=(FileEntry(path=STDIN_FILE, mode=0o400, size=size, digest=digest),))
        with transfer_meter("sent") as show:
            sent = await send(store, Path(folder), listed, on_progress=show)
    bundle.jobs[:] = [(spec.but(stdin_digest=sent), origin) for spec, origin in bundle.jobs]


def _save(file: Path) -> tuple[str, int]:
    try:
        with file.open("wb") as saved:
            _copy(saved)
    except OSError as error:
        raise UnavailableError(
            f"--stdin: cannot copy standard input to {file.parent.parent} (TMPDIR): {error.strerror}."
        ) from None
    return digest_and_size(file)


def _copy(saved: BinaryIO) -> None:
    # Another program may have made the descriptor non-blocking.
    while select.select([_STDIN], [], []) and (piece := os.read(_STDIN, _READ_BYTES)):
        if saved.tell() + len(piece) > MOST_BYTES:
            raise InputError(
                f"--stdin: it may take {MOST_BYTES >> 30} GiB. Have the job read a file on a shared disk."
            )
        saved.write(piece)
