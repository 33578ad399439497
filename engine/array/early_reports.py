"""Reports of jobs that an array has yet to start.

A workflow that is reset in Temporal gets all its later signals again at once. The jobs that sent them have
closed, and will neither start nor report a second time.
"""

from mulligan.engine.job.pack_record import IndexEnded


class EarlyReports:
    def __init__(self) -> None:
        self._jobs: dict[int, IndexEnded] = {}
        self._packs: dict[int, IndexEnded] = {}
        self.highest = -1

    def __bool__(self) -> bool:
        return bool(self._jobs or self._packs)

    def __contains__(self, index: int) -> bool:
        return index in self._jobs or index in self._packs

    def add(self, ended: IndexEnded) -> None:
        (self._packs if ended.pack else self._jobs)[ended.index] = ended
        self.highest = max(self.highest, ended.index)

    def take(self, index: int) -> IndexEnded | None:
        """Remove and return an index's report. A pack's comes first, as the index's job came from it."""
        return self._packs.pop(index, None) or self.take_job(index)

    def take_job(self, index: int) -> IndexEnded | None:
        return self._jobs.pop(index, None)
