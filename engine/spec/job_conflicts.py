"""The fields of a job that cannot go together."""

import posixpath
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mulligan.engine.spec.matrix import size_of
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.source import Problem

if TYPE_CHECKING:
    from mulligan.engine.spec.job import JobSpec

_VARIABLE = r"(?a)(?!\d|MULLIGAN_)\w+"


def conflicts_in(spec: "JobSpec") -> Iterator[Problem]:
    if spec.command is None and spec.image is None:
        yield Problem((), "the job has no command. Add one, such as `command: [python, train.py]`.")
    if spec.max_parallel and not spec.array:
        yield Problem(("maxParallel",), "it limits an array. Add `array: N`, or remove it.")
    if spec.max_failures and not spec.array:
        yield Problem(("maxFailures",), "it is for an array. For a whole set, write it beside `jobs:`.")
    if spec.cache and spec.replicas > 1:
        yield Problem(("cache",), "a gang cannot be cached. Remove this, or `replicas`.")
    if spec.indices and len(spec.index_ranges) != spec.array:
        yield Problem(("indices",), "write the ranges as `array`.")
    if spec.numeric_id and (spec.client_id or spec.schedule):
        yield Problem(("numericId",), "`clientId` and `schedule` make ids of their own. Remove one.")
    if spec.preemptible and spec.fail_fast:
        yield Problem(("preemptible",), "it would run again, and `failFast` forbids that. Remove one.")
    if spec.needs_runtime is Runtime.POD and (spec.umask or spec.ulimits):
        field = "umask" if spec.umask else "ulimits"
        yield Problem((field,), "a pod has its own. Remove this, and set it in the command.")
    if spec.pack and (not spec.array or spec.replicas > 1):
        yield Problem(("pack",), "it is for an array without replicas. Add `array: N`, or remove it.")
    for name in spec.secrets:
        if not re.fullmatch(_VARIABLE, name) or name in spec.env:
            message = "a secret's variable takes letters, digits and '_', and is not in `env` or one of ours."
            yield Problem(("secrets", name), message)
    yield from _matrix_conflicts(spec)
    folder, has_pod_files = (
        posixpath.normpath(spec.working_dir or ""),
        spec.image and spec.needs_runtime is not Runtime.PROCESS and spec.has_files,
    )
    if ((spec.has_own_folder or has_pod_files) and folder.startswith("/")) or (
        (has_pod_files or spec.producers) and folder.split("/")[0] == ".."
    ):
        among = "its inputs" if spec.has_own_folder else "the files that a pod can keep"
        yield Problem(("workingDir",), f"the job starts among {among}. Write a folder relative to them.")
    awaited = [field for field in spec.awaited if field != "inputs"]
    if spec.schedule and (awaited or spec.not_before or spec.client_id):
        other = next(iter(awaited), "notBefore" if spec.not_before else "clientId")
        yield Problem((other,), "each run of a schedule stands alone. Remove this, or `schedule`.")
    if spec.after_each and (not spec.array or spec.pack):
        yield Problem(("afterEach",), "it is for an array without packs. Use `after`.")
    if both := {*spec.after_failure} & {*spec.after, *spec.after_each}:
        yield Problem(("afterFailure",), f"{min(both)} cannot both fail and succeed. Use `afterAny`.")


def _matrix_conflicts(spec: "JobSpec") -> Iterator[Problem]:
    for name in spec.matrix:
        if not re.fullmatch(_VARIABLE, name) or name in spec.env or name in spec.secrets:
            message = (
                f"{name!r} becomes a variable, so it takes letters, digits and '_', "
                "and is not in `env` or one of ours."
            )
            yield Problem(("matrix", name), message)
    if spec.matrix and (spec.indices or spec.array != size_of(spec.matrix)):
        yield Problem(("array",), "`matrix` gives the array its size. Remove this.")
