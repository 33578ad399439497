"""The standard streams of a command that has a caller: a terminal, pipes, or some of each."""

import os
from contextlib import suppress

from mulligan.activities.node.files.door import CallerRequest, Frame
from mulligan.activities.node.files.terminals import open_terminal, set_window


class VisitStreams:
    def __init__(self, opening: CallerRequest, user: list[int] | None) -> None:
        self.has_terminal = bool(opening["window"])
        self.variables = {"TERM": opening["term"]} if self.has_terminal and opening["term"] else {}
        if window := opening["window"]:
            output, self.stdout = open_terminal(window)
            self.stdin, self._input = self.stdout, os.dup(output)
        else:
            (self.stdin, self._input), (output, self.stdout) = os.pipe(), os.pipe()
        # Our ends of what the command writes to.
        self.outputs, self.stderr = {output: Frame.STDOUT}, self.stdout
        if not (self.has_terminal and opening["is_stderr_terminal"]):
            errors, self.stderr = os.pipe()
            self.outputs[errors] = Frame.STDERR
        self._theirs = {self.stdin, self.stdout, self.stderr}
        for end in (self._input, *self.outputs):
            os.set_blocking(end, False)
        if user:
            # A program may open them anew, as /dev/stdout.
            for end in self._theirs:
                os.fchown(end, user[0], -1)

    @property
    def input(self) -> int | None:
        return self._input if self._input >= 0 else None

    def resize(self, window: list[int]) -> None:
        set_window(self._input, window)

    def close_theirs(self) -> None:
        """Close the command's ends, once it has them. Any thread may call this, and more than once."""
        with suppress(KeyError):
            while True:
                os.close(self._theirs.pop())

    def close_input(self) -> None:
        if self._input >= 0:
            os.close(self._input)
            self._input = -1

    def close_output(self, end: int) -> None:
        del self.outputs[end]
        os.close(end)

    def close(self, *, but_input: bool) -> None:
        """Close our ends, which hangs a terminal up."""
        if not but_input:
            self.close_input()
        for end in list(self.outputs):
            self.close_output(end)
