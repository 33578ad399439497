"""What an attempt used over time. This is JSON that users read, so a field here is permanent."""

from typing import Annotated

from pydantic import Field

from mulligan.engine.model import Model, Number


class UsePoint(Model):
    """One stretch of an attempt. It runs from the point before it, or from the start."""

    # When the stretch ends, counted from the attempt's start.
    seconds: Number
    # The highest of each within the stretch.
    memory_bytes: int
    limit_bytes: int
    booked_bytes: int
    # The mean number of cores, and of GPUs, that were busy.
    cpu: Number | None = None
    gpu: Number | None = None
    gpu_memory_bytes: int | None = None
    # Whether it was paused at any time within the stretch.
    paused: bool = False


class CurrentUse(Model):
    """What one replica of a running attempt has used, as of its latest sample."""

    rank: int = 0
    seconds: Number
    peak_memory_bytes: int
    cpu_seconds: Number | None = None
    # The rest is of the last second or so, and is None if the latest sample is old.
    memory_bytes: int | None = None
    limit_bytes: int | None = None
    booked_bytes: int | None = None
    cpu: Number | None = None
    gpu: Number | None = None
    gpu_memory_bytes: int | None = None
    paused: bool = False


class UseCurve(Model):
    job: str
    attempt: int
    rank: int = 0
    points: tuple[UsePoint, ...] = ()
    # Set while it runs. JSON has this apart from the curves.
    now: Annotated[CurrentUse | None, Field(exclude=True)] = None
