"""Works out a Slurm job's peak from its steps, since Slurm measures only each step's tasks."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

# These two last as long as the job, and have one task on a node.
_WHOLE_JOB = ("batch", "extern")


class Step(NamedTuple):
    name: str
    state: str
    start: float | None
    seconds: int
    # The peak of its largest task, and the sum of its tasks' peaks. Each of these three is 0 if unknown.
    largest: int
    total: int
    tasks: int

    @property
    def is_of_srun(self) -> bool:
        return self.name not in _WHOLE_JOB

    @property
    def measured(self) -> int:
        return max(self.total, self.largest)

    @property
    def peak(self) -> int:
        return self.measured if self.total else self.largest * (self.tasks or 1)


def peak_of(steps: Sequence[Step], request: int) -> int:
    """Return the most that a completed job's steps held at once."""
    throughout = sum(step.peak for step in steps if not step.is_of_srun)
    summed = throughout + _most_at_once([step for step in steps if step.is_of_srun])
    # Peaks need not coincide, so a sum alone is no proof that a job which completed outgrew its request.
    return max([min(summed, request), *(step.measured for step in steps)])


def is_peak_a_guess(steps: Sequence[Step], *, has_one_cpu: bool) -> bool:
    """Whether the export leaves out what a step's tasks add up to, or which steps ran together."""
    of_srun = [step for step in steps if step.is_of_srun and step.peak]
    if has_one_cpu:
        return False
    if len(of_srun) > 1 and any(step.start is None for step in of_srun):
        return True
    return any(not step.total and step.tasks != 1 for step in of_srun)


def _most_at_once(steps: Sequence[Step]) -> int:
    changes: list[tuple[float, int]] = []
    for step in steps:
        # Times are whole seconds, so a step that starts as another ends is taken to follow it.
        if step.start is not None and step.seconds:
            changes += [(step.start, step.peak), (step.start + step.seconds, -step.peak)]
    held = accumulate(change for _, change in sorted(changes))
    return max([0, *held, *(step.peak for step in steps)])
