"""A script's output, which goes to its files and to the job's log."""

import os
import select
import stat
from contextlib import suppress

from mulligan.adapters.slurm.in_job.file_patterns import open_output, write_all
from mulligan.adapters.slurm.in_job.step_folder import StepFolder, is_in_this_job

_LOOK_INTERVAL, _SHORTEST_LOOK = 0.1, 0.002
_PIECE = 1 << 16


class ScriptOutput:
    """One of a script's files. The script writes to it itself, so it can read back what it has just printed.

    The log could then not tell its lines from those of an array's other jobs, nor read them from a device.
    Such output goes through a pipe.
    """

    def __init__(self, name: str, log: int, *, truncates: bool, is_shared: bool) -> None:
        self._name, self._log = name, log
        self._file = self.for_script = open_output(name, truncates=truncates)
        self.is_piped = (
            is_shared or not stat.S_ISREG(os.fstat(self._file).st_mode) or not os.access(name, os.R_OK)
        )
        if self.is_piped:
            self.source, self.for_script = os.pipe()
        else:
            os.lseek(source := os.open(name, os.O_RDONLY), 0, os.SEEK_END)
            self.source = source

    def copy_from_pipe(self) -> bool:
        """Copy some output. Return False at its end, or if the file fails, and with it the attempt."""
        write_all(self._log, data := os.read(self.source, _PIECE))
        try:
            write_all(self._file, data)
        except OSError as error:
            write_all(2, os.fsencode(f"mulligan: error: cannot write {self._name}: {error.strerror}\n"))
            StepFolder().attempt.write_failed.touch()
            data = b""
        if not data:
            os.close(self.source)
        return bool(data)

    def copy_from_file(self) -> None:
        """Copy what the file has now, and not what another program may go on adding."""
        with suppress(OSError):
            size, at = os.fstat(self.source).st_size, os.lseek(self.source, 0, os.SEEK_CUR)
            at = at if at <= size else os.lseek(self.source, 0, os.SEEK_SET)
            while at < size and (data := os.read(self.source, _PIECE)):
                write_all(self._log, data)
                at += len(data)


def copy_until_the_end(outputs: list[ScriptOutput], script: int, lifeline: int) -> None:
    """Copy until the script and all that it started have gone."""
    pipes = {each.source: each for each in outputs if each.is_piped}
    for each in pipes.values():
        os.close(each.for_script)
    files, lifelines, pause = [each for each in outputs if not each.is_piped], [lifeline], _SHORTEST_LOOK
    is_last_look = False
    while not is_last_look:
        # A script may close every descriptor that it was given.
        is_last_look = not (pipes or lifelines or is_in_this_job(script))
        pause = _LOOK_INTERVAL if lifelines else min(2 * pause, _LOOK_INTERVAL)
        for ready in select.select([*pipes, *lifelines], [], [], 0 if is_last_look else pause)[0]:
            if ready == lifeline:
                lifelines, pause = [], _SHORTEST_LOOK
            elif not pipes[ready].copy_from_pipe():
                del pipes[ready]
        for each in files:
            each.copy_from_file()
