"""What a job or a pack tells its array."""

from mulligan.engine.job.pack import PackEnded, PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import Model


class IndexEnded(Model):
    """For a pack, the index is its first."""

    index: int
    state: State
    pack: PackEnded | None = None

    @classmethod
    def of(cls, record: JobRecord) -> "IndexEnded":
        if isinstance(record, PackRecord):
            return cls(index=record.first, state=record.state, pack=record.ended)
        return cls(index=record.index or 0, state=record.state)
