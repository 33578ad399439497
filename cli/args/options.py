"""The flags and arguments that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

from mulligan.engine.errors import InputError


def _pool_name(name: str | None) -> str | None:
    from mulligan.engine.spec.base import check_pool_name

    try:
        return None if name is None else check_pool_name(name)
    except ValueError as error:
        raise InputError(f"--pool: {error}") from None


PoolFlag = Annotated[
    str, Option(envvar="MULLIGAN_POOL", callback=_pool_name, metavar="NAME", help="The pool to use.")
]
OnlyPoolFlag = Annotated[
    str | None,
    Option(envvar="MULLIGAN_POOL", callback=_pool_name, metavar="NAME", help="Only this pool. Default: all."),
]
SlurmFlag = Annotated[
    str | None,
    Option("--slurm", metavar="FLAGS", help="Get nodes from Slurm as jobs wait, with these flags of sbatch."),
]
StdinFlag = Annotated[bool, Option("--stdin", help="Read standard input, and give it to every attempt.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON, and nothing else on standard output.")]
FilesFlag = Annotated[
    list[str] | None,
    Option("--file", "-f", metavar="FILE", help="A YAML or JSON file, or - for standard input."),
]
FileArguments = Annotated[
    list[str] | None, Argument(metavar="[FILE]...", help="More files.", show_default=False)
]
JobArgument = Annotated[str, Argument(metavar="JOB", help="A job's id.")]
JobArguments = Annotated[
    list[str] | None, Argument(metavar="[JOB]...", help="Ids of jobs or arrays.", show_default=False)
]
ForceFlag = Annotated[bool, Option("--force", help="Also other people's jobs, where those are protected.")]
HealthCheckFlag = Annotated[
    str | None, Option(metavar="COMMAND", help="The node takes no work while this fails.")
]
JobSetFlag = Annotated[str | None, Option("--set", metavar="ID", help="Every job of this job set.")]
QueueFlag = Annotated[str | None, Option(metavar="NAME", help="Only in this queue.")]
NodeArguments = Annotated[list[str], Argument(metavar="NODE...", help="Names of nodes.")]
LimitFlag = Annotated[int, Option(min=1, max=10_000_000, metavar="N", help="List at most this many.")]
CpuFlag = Annotated[str | None, Option(metavar="N", help="Cores, such as 2 or 500m.")]
MemoryFlag = Annotated[str | None, Option(metavar="SIZE", help="Memory, such as 512Mi or 4Gi.")]
DiskFlag = Annotated[str | None, Option(metavar="SIZE", help="Scratch space, such as 20Gi.")]
GpuFlag = Annotated[str | None, Option(metavar="N", help="GPUs.")]
StartWindowFlag = Annotated[
    str | None, Option(metavar="TIME", help="How long an attempt may take to start, at first. By default 5m.")
]
TimeLimitFlag = Annotated[str | None, Option(metavar="TIME", help="Per attempt, such as 90s or 2h.")]
TemplateArgument = Annotated[
    str | None, Argument(metavar="[TEMPLATE]", help="Only this template.", show_default=False)
]
MetricsFlag = Annotated[str | None, Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics here.")]
LogFormatFlag = Annotated[
    Literal["text", "json"], Option(envvar="MULLIGAN_LOG_FORMAT", help="json is one object a line.")
]
LogLevelFlag = Annotated[
    Literal["info", "warning", "error"],
    Option(case_sensitive=False, help="info logs each attempt, and what follows a failure."),
]
AllowUnsignedFlag = Annotated[
    bool, Option("--allow-unsigned", help="Run jobs that were not signed with the key.")
]
SecretsFlag = Annotated[
    list[str] | None,
    Option(
        "--secret",
        metavar="NAME=file:PATH|env:VARIABLE",
        help="A secret that jobs may ask for. For pods: NAME=kubernetes:SECRET/KEY.",
    ),
]
SecretsForFlag = Annotated[
    list[str] | None,
    Option(
        "--secret-for", metavar="NAME=ACCOUNT,queue:QUEUE", help="Keep a secret to these people and queues."
    ),
]
WebhooksFlag = Annotated[
    list[str] | None,
    Option("--webhook", metavar="NAME=file:PATH|env:VARIABLE", help="The URL of a webhook that queues name."),
]
KeepScratchFlag = Annotated[
    str, Option(metavar="TIME", help="How long a scratch folder outlasts its attempt.")
]
KeepLogsFlag = Annotated[
    str, Option(metavar="TIME", help="How long an ended job's logs and checkpoints stay.")
]
