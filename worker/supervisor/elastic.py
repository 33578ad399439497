"""A supervisor's part in elastic memory: it shows its agent the attempt's use, and gives way when told."""

import time
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_use

_STEP = 1 << 20
# Out of 1,000. The kernel adds that share of the memory at stake to the size by which it picks a victim.
_FIRST_TO_BE_KILLED = b"500"


def make_first_to_be_killed(pid: int) -> None:
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_bytes(_FIRST_TO_BE_KILLED)


class ElasticLink:
    def __init__(self, folder: AttemptDir) -> None:
        self._folder = folder
        self._began_at = 0.0
        self._shown: tuple[int, int, float] | None = None

    def exchange(self, current: int, peak: int, *, has_begun: bool) -> str | None:
        """Show the use, and return any ending that the agent wants. Init commands are no beginning."""
        if has_begun and not self._began_at:
            self._began_at = time.time()
        if (shown := (current // _STEP, peak // _STEP, self._began_at)) != self._shown:
            with suppress(OSError):
                write_use(self._folder.use, current, peak, self._began_at)
                self._shown = shown
        ending: str | None = read_json(self._folder.give_way)
        return ending
