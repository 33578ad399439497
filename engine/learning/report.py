"""What a job tells the pool about an attempt that has ended."""

from typing import Annotated, Literal

from mulligan.engine.learning.savings import Savings
from mulligan.engine.model import Model, without_defaults

# "Stopped" is by us: a cancel, a drain, a missed start window, or a size that we guessed too low.
AttemptResult = Literal["Succeeded", "Failed", "Stopped"]


class AttemptReport(Model):
    queue: str
    template: str
    policy: str | None = None
    index: int | None = None
    attempt: int
    result: AttemptResult
    finished_at: float
    seconds: float
    request: int
    # Above 1 for a pack's successes, whose mean time and highest peak these then are.
    runs: int = 1
    # The indices of those successes.
    indices: tuple[int, ...] = ()
    peak: int | None = None
    may_miss_peak: bool = False
    # The memory that a job's first attempt ran out of, if it did.
    outgrew: int | None = None
    was_elastic: bool = False
    # After a success: where the job ran, and when it had failed on other nodes under the same parameters.
    nodes: tuple[str, ...] = ()
    blames: dict[str, float]
    savings: Annotated[Savings, without_defaults()] | None = None
