"""`mulligan ps` and `mulligan shell`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mulligan.activities.node.files.door import CallerPlace
from mulligan.cli.render.terminal import print_json, print_table, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.inside import look_inside
from mulligan.client.internal.jobs.pod_exec import enter_pod, processes_in
from mulligan.engine.attempt.inside import Process
from mulligan.engine.errors import UNAVAILABLE, UnavailableError
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.interactive import DEFAULT_SHELL
from mulligan.engine.spec.quantities import describe_memory
from mulligan.worker.door_routes import enter_by

_DEEPEST_INDENT = 20


async def ps(job: str, rank: int, pool: str, *, as_json: bool) -> None:
    async with pool_named(pool) as client:
        query, inside = await look_inside(JobClient(client), job, rank, "processes")
    tree = list(_as_tree(await processes_in(inside.pod) if inside.pod else inside.processes))
    if as_json:
        place = {"id": job, "attempt": query.id.number, "rank": rank, "node": query.node}
        print_json(place | {"processes": [each for _, each in tree], "leftOut": inside.left_out})
        return
    print_table(
        ["PID", "STATE", "CPU", "CPU TIME", "MEMORY", "ELAPSED", "COMMAND"],
        (
            [
                each.pid,
                each.state,
                None if each.cpu_percent is None else f"{each.cpu_percent:.0f}%",
                format_duration(round(each.cpu_seconds)),
                describe_memory(each.memory_bytes),
                format_duration(each.elapsed_seconds),
                "  " * min(depth, _DEEPEST_INDENT) + each.command,
            ]
            for depth, each in tree
        ),
    )
    if inside.left_out:
        tell(f"These are the largest. It has {inside.left_out} more.")


def _as_tree(processes: Sequence[Process]) -> Iterator[tuple[int, Process]]:
    """Yield each process with its depth, after its parent."""
    pids, children = {each.pid for each in processes}, defaultdict[int | None, list[Process]](list)
    for each in sorted(processes, key=lambda each: (each.elapsed_seconds, -each.pid)):
        children[each.parent_pid if each.parent_pid in pids else None].append(each)
    waiting = [(0, each) for each in children[None]]
    while waiting:
        yield (last := waiting.pop())
        waiting += [(last[0] + 1, each) for each in children[last[1].pid]]


async def shell(job: str, words: list[str], rank: int, pool: str, *, as_caller: bool) -> int:
    async with pool_named(pool) as client:
        query, inside = await look_inside(JobClient(client), job, rank, "shell")
    if inside.pod:
        farewell = await enter_pod(inside.pod, words or DEFAULT_SHELL)
    else:
        assert inside.door
        caller = CallerPlace(cwd=str(Path.cwd()), env=dict(os.environ)) if as_caller else None
        farewell = await enter_by(inside.door, words or DEFAULT_SHELL, caller)
    if not farewell:
        raise UnavailableError(
            f"the connection to {job} on {query.node} failed, and it is not known how the command ended. "
            f"`mulligan show {job}` says whether the job still runs."
        )
    if farewell["message"]:
        tell(farewell["message"])
    return UNAVAILABLE if farewell["exit_code"] is None else farewell["exit_code"]
