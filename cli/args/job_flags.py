"""The flags that describe one job, for `run` and `submit`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from mulligan.cli.args.options import CpuFlag, DiskFlag, GpuFlag, MemoryFlag, StartWindowFlag, TimeLimitFlag


def _fields(
    cpu: CpuFlag = None,
    memory: MemoryFlag = None,
    gpu: GpuFlag = None,
    disk: DiskFlag = None,
    time_limit: TimeLimitFlag = None,
    start_window: StartWindowFlag = None,
    not_before: Annotated[
        str | None, Option(metavar="TIME", help="Start after this delay, or at a time with its zone.")
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="The job's name.")] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="The job's queue.")] = None,
    retry_policy: Annotated[
        str | None, Option(metavar="NAME", help="A policy that has been applied.")
    ] = None,
    priority: Annotated[str | None, Option(metavar="N", help="Lower runs first.")] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the job.")] = None,
    image: Annotated[
        str | None, Option(metavar="NAME", help="Run the command in this container image.")
    ] = None,
    array: Annotated[
        str | None, Option(metavar="N", help="An array of N jobs, or of indices such as 1-9:2.")
    ] = None,
    pack: Annotated[
        str | None, Option(metavar="N", help="Run an array's jobs in packs of N, or auto. 1 is no packs.")
    ] = None,
    matrix: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B,C", help="One job for each combination of these variables."),
    ] = None,
    selector: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Only on nodes with this label.")
    ] = None,
    toleration: Annotated[
        list[str] | None, Option(metavar="KEY[=VALUE][:EFFECT]", help="Also on nodes with this taint.")
    ] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="More deserving jobs may take its place.")
    ] = False,
    workdir: Annotated[str | None, Option(metavar="DIR", help="The folder in which it starts.")] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="PATH", help="A file or folder to send with it.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="GLOB", help="Files to keep when it ends.")
    ] = None,
) -> dict[str, Any]:
    from mulligan.cli.args import flags

    return flags.given(
        resources=flags.given(cpu=cpu, memory=memory, gpu=gpu, disk=disk),
        timeLimit=time_limit,
        startWindow=flags.given(initial=start_window),
        notBefore=not_before,
        name=name,
        queue=queue,
        retryPolicy=retry_policy,
        priority=priority,
        env=flags.pairs("--env", env),
        image=image,
        array=array,
        pack=pack,
        matrix=flags.matrix(matrix),
        nodeSelector=flags.pairs("--selector", selector),
        tolerations=[flags.toleration(each) for each in toleration or ()],
        preemptible=preemptible,
        workingDir=workdir,
        inputs=inputs,
        outputs=outputs,
    )


def with_job_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in place of the command's parameter `fields`, which gets them as a job's fields."""
    flags = inspect.signature(_fields).parameters

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        fields = _fields(**{name: given.pop(name) for name in flags})
        command(fields=fields, **given)

    parameters = [
        each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for each in (flags.values() if own.name == "fields" else [own])
    ]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    return with_flags
