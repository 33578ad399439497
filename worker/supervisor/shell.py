"""A command that a caller runs beside an attempt's own, with all that it starts."""

import os
import signal
from contextlib import ExitStack, suppress

from mulligan.activities.node.files.attempt_dir import Launch
from mulligan.worker.supervisor.launcher import KeptCommand
from mulligan.worker.supervisor.process_memory import parent_of
from mulligan.worker.supervisor.visit_streams import VisitStreams


class Shell:
    def __init__(self, argv: list[str], launch: Launch, streams: VisitStreams) -> None:
        """Start the command, held at its gate."""
        with ExitStack() as held:
            self.command = KeptCommand.on(streams, argv, launch, held)
            self.close = held.pop_all().close
        self.is_released = self.is_hung_up = False

    def among(self, pids: list[int]) -> list[int]:
        """Pick its own from an attempt's processes. Its keeper adopts those that leave its session."""
        parents = {pid: parent_of(pid) for pid in pids}
        found = set(filter(self._is_in_session, pids))
        while more := {pid for pid, parent in parents.items() if parent in found} - found:
            found |= more
        return list(found)

    def hang_up(self, pids: list[int]) -> None:
        self.is_hung_up = True
        for pid in filter(self._is_in_session, pids):
            with suppress(OSError):
                os.kill(pid, signal.SIGHUP)

    def _is_in_session(self, pid: int) -> bool:
        with suppress(OSError):
            return os.getsid(pid) == self.command.pid
        return False
