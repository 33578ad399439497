"""Plays a series of failures through the real job and pool machines, with no server and no clock."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine, Phase
from mulligan.engine.job.node_messages import Outcome
from mulligan.engine.job.record import JobRecord
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import NodeUpdate, Receipt
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.round import plan_now
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.quantities import CPU, MEMORY

MOST_FAILURES = 200
_VAST = 1 << 60
_START = 1e9


class SimulatedFailure(NamedTuple):
    ending: Ending
    exit_code: int | None
    stderr: str = ""


_NAMED = {
    "oom": SimulatedFailure(Ending.OOM, 137),
    "timeout": SimulatedFailure(Ending.TIMEOUT, 143),
    "lease-expired": SimulatedFailure(Ending.LOST, None),
    "lease-returned": SimulatedFailure(Ending.RETURNED, None),
    "evicted": SimulatedFailure(Ending.EVICTED, None),
    "drained": SimulatedFailure(Ending.DRAINED, 143),
    "start-timeout": SimulatedFailure(Ending.START_TIMEOUT, 143),
}


def parse_failure(word: str) -> SimulatedFailure:
    if word.lower() in _NAMED:
        return _NAMED[word.lower()]
    if (exited := re.fullmatch(r"exit:([0-9]{1,3})(?::(.*))?", word, re.S)) and int(exited[1]) < 256:
        return SimulatedFailure(Ending.EXITED, int(exited[1]), exited[2] or "")
    fix = suggest(
        word, _NAMED, f"Write {', '.join(_NAMED)}, exit:CODE or exit:CODE:STDERR, with a code up to 255."
    )
    raise InputError(f"unknown failure {word!r}. {fix}")


def simulate_failures(
    spec: JobSpec, config: Config, nodes: Sequence[NodeSpec], failures: Sequence[SimulatedFailure]
) -> JobRecord:
    """The record ends with the attempt that would follow the last failure. With no nodes, anything fits."""
    if len(failures) > MOST_FAILURES:
        raise InputError(f"that is {len(failures)} failures. Give at most {MOST_FAILURES}.")
    now, left = _START, list(failures)
    pool = PoolMachine("rehearsal", config.but(settings=config.settings.but(round_interval=0)))
    vast = dict.fromkeys((CPU, MEMORY), _VAST)
    for node in nodes or [
        NodeSpec(name=f"node-{number + 1:03}").but(resources=vast) for number in range(len(left) + 1)
    ]:
        pool.handle(NodeUpdate(sequence=0, state="up", spec=node), now)
    job = JobMachine(spec.name, Envelope(pool="rehearsal", spec=spec), now)
    while job.phase is not Phase.ENDED and (left or job.phase is not Phase.RUNNING):
        if job.phase is Phase.RUNNING:
            now += 0.001
            ending, exit_code, stderr = left.pop(0)
            failure = categorize(ending, exit_code, stderr, config.categories)
            job.replica_ended(0, Outcome(ending=ending, exit_code=exit_code, failure=failure), now)
        elif job.has_news:
            pool.handle(job.statement(now), now)
        elif job.phase is Phase.SLEEPING and job.wake_at:
            now = job.wake_at
            job.wake()
        elif not _step(pool, job, now):
            break
    return job.record


def _step(pool: PoolMachine, job: JobMachine, now: float) -> bool:
    """Returns whether anything happened."""
    todo = pool.step(now)
    if todo.start_round:
        pool.round_finished(plan_now(todo.start_round, pool.scheduler.view()), now)
    for answer in todo.deliver:
        job.handle(answer, now)
    pool.delivered(Receipt())
    return bool(todo.start_round or todo.deliver or pool.scheduler.pass_unfinished)
