"""Plays a series of failures through the real job and pool machines, with no server and no clock."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import Phase
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import NodeUpdate
from mulligan.engine.retry.failure import Ending
from mulligan.engine.simulation.in_memory import Simulation
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import CPU, DISK, MEMORY, parse_memory

MOST_FAILURES = 200
_VAST = 1 << 60
_SOME_DISK = 1 << 30
_START = 1e9
_POOL = "simulation"


class SimulatedFailure(NamedTuple):
    ending: Ending
    exit_code: int | None
    stderr: str = ""
    # For an OOM, the size to which the attempt had grown.
    size: int | None = None


_NAMED = {
    "oom": SimulatedFailure(Ending.OOM, 137),
    "timeout": SimulatedFailure(Ending.TIMEOUT, 143),
    "disk": SimulatedFailure(Ending.DISK, 137),
    "disk-full": SimulatedFailure(Ending.DISK_FULL, 1),
    "lease-expired": SimulatedFailure(Ending.LOST, None),
    "lease-returned": SimulatedFailure(Ending.RETURNED, None),
    "evicted": SimulatedFailure(Ending.EVICTED, None),
    "preempted": SimulatedFailure(Ending.PREEMPTED, 143),
    "drained": SimulatedFailure(Ending.DRAINED, 143),
    "walltime": SimulatedFailure(Ending.WALLTIME, 143),
    "reclaimed": SimulatedFailure(Ending.RECLAIMED, 137),
    "out-of-touch": SimulatedFailure(Ending.OUT_OF_TOUCH, 143),
    "start-timeout": SimulatedFailure(Ending.START_TIMEOUT, 143),
    "missing-input": SimulatedFailure(Ending.MISSING_INPUT, 1),
}


def parse_failure(word: str) -> SimulatedFailure:
    if word.lower() in _NAMED:
        return _NAMED[word.lower()]
    if word.lower().startswith("oom:"):
        try:
            return _NAMED["oom"]._replace(size=parse_memory(word[4:]))
        except ValueError as error:
            raise InputError(f"{word}: {error}") from None
    if (exited := re.fullmatch(r"exit:([0-9]{1,3})(?::(.*))?", word, re.S)) and int(exited[1]) < 256:
        return SimulatedFailure(Ending.EXITED, int(exited[1]), exited[2] or "")
    fix = suggest(
        word,
        _NAMED,
        f"Write {', '.join(_NAMED)}, oom:SIZE, exit:CODE or exit:CODE:STDERR, with a code up to 255.",
    )
    raise InputError(f"unknown failure {word!r}. {fix}")


def _size_at_oom(request: AttemptRequest, grown_to: int | None) -> int:
    """With no size, an elastic attempt has met its ceiling, and any other has not grown at all."""
    if grown_to:
        return min(max(grown_to, request.first_memory_limit), request.memory_ceiling)
    return (
        request.memory_ceiling if request.growth and request.growth.is_elastic else request.first_memory_limit
    )


def simulate_failures(
    spec: JobSpec, config: Config, nodes: Sequence[NodeSpec], failures: Sequence[SimulatedFailure]
) -> JobRecord:
    """Return a job's record up to the attempt after the last failure. With no nodes, anything fits."""
    if len(failures) > MOST_FAILURES:
        raise InputError(f"that is {len(failures)} failures. Give at most {MOST_FAILURES}.")
    left = list(failures)
    if any(each.ending is Ending.DISK for each in failures):
        # Only a job that has a `disk` can outgrow it.
        spec = spec.but(resources=spec.resources | {DISK: spec.resources.get(DISK, _SOME_DISK)})
    simulation = Simulation(
        PoolMachine(_POOL, config.but(settings=config.settings.but(round_interval=0))), _START
    )
    vast = dict.fromkeys((CPU, MEMORY), _VAST)
    for node in nodes or [
        NodeSpec(name=f"node-{number + 1:03}").but(resources=vast) for number in range(len(left) + 1)
    ]:
        simulation.send_to_pool(NodeUpdate(sequence=0, state="up", spec=node.with_measured_disk(_VAST)))
    job = simulation.submit(spec.name, Envelope(pool=_POOL, spec=spec))
    while True:
        while simulation.step():
            pass
        if simulation.running and left:
            simulation.now += 0.001
            request, failure = next(iter(simulation.running.values())), left.pop(0)
            peak = _size_at_oom(request, failure.size) if failure.ending is Ending.OOM else None
            simulation.end_replica(request.id, failure.ending, failure.exit_code, failure.stderr, peak)
        elif job.machine.phase is Phase.SLEEPING and job.wake_at:
            simulation.now = job.wake_at
        else:
            return job.machine.record
