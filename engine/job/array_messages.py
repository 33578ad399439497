"""What a job or a pack tells its array."""

from mulligan.engine.job.pack import PackEnded
from mulligan.engine.job.state import State
from mulligan.engine.model import Model


class IndexEnded(Model):
    """For a pack, the index is its first."""

    index: int
    state: State
    pack: PackEnded | None = None
