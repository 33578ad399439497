"""A job as a Python program writes it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol

from pydantic.alias_generators import to_camel

from mulligan.engine.documents.bundle import job_from_fields
from mulligan.engine.errors import InputError
from mulligan.engine.spec.durations import parse_duration
from mulligan.engine.spec.files import Outputs
from mulligan.engine.spec.job import JobSpec


class PathLike(Protocol):
    def __fspath__(self) -> str: ...


Word = str | PathLike
CommandWords = str | Sequence[Word]
Time = str | float | timedelta


@dataclass(frozen=True)
class Job:
    """A job to submit. Each field means what it does in a file. A wrong one raises `InputError` at once."""

    command: CommandWords | None = None
    _: KW_ONLY
    name: str | None = None
    queue: str | None = None
    job_set_id: str | None = None
    cpu: str | float | None = None
    memory: str | int | None = None
    gpu: int | None = None
    resources: Mapping[str, str | float] | None = None
    priority: float | None = None
    time_limit: Time | None = None
    grace_period: Time | None = None
    env: Mapping[str, Word] | None = None
    working_dir: Word | None = None
    node_selector: Mapping[str, str] | None = None
    tolerations: Sequence[Mapping[str, str]] | None = None
    retry_policy: str | None = None
    backoff: Mapping[str, Time] | None = None
    fail_fast: bool | None = None
    client_id: str | None = None
    template: str | None = None
    init: Sequence[CommandWords] | None = None
    start_window: Mapping[str, Time] | None = None
    replicas: int | None = None
    array: int | str | Sequence[int] | None = None
    max_parallel: int | None = None
    pack: int | Literal["auto"] | None = None
    after: Sequence[str] | None = None
    schedule: str | None = None
    keep_running_offline: bool | None = None
    secrets: Mapping[str, str] | None = None
    image: str | None = None
    pod_spec: Mapping[str, Any] | None = None
    namespace: str | None = None
    matrix: Mapping[str, Sequence[str | float]] | None = None
    inputs: Sequence[Word | Outputs | Mapping[str, Any] | None] | None = None
    outputs: Sequence[Word] | None = None
    after_any: Sequence[str] | None = None
    numeric_id: bool | None = None
    preemptible: bool | None = None
    labels: Mapping[str, str] | None = None
    annotations: Mapping[str, str] | None = None
    umask: int | str | None = None
    ulimits: Mapping[Any, int | str] | None = None
    after_failure: Sequence[str] | None = None
    after_each: Sequence[str] | None = None
    not_before: Time | datetime | None = None
    nodes: Sequence[str] | None = None
    exclude_nodes: Sequence[str] | None = None
    one_per_node: bool | None = None
    cache: bool | None = None
    max_failures: int | None = None

    def __post_init__(self) -> None:
        spec_of(self)


def spec_of(job: Job) -> JobSpec:
    if not isinstance(job, Job):
        raise InputError(f"give a Job, such as Job('echo hello'), not a {type(job).__name__}.")
    given = ((field.name, getattr(job, field.name)) for field in fields(job))
    written = {to_camel(name): as_written(value) for name, value in given if value is not None}
    if isinstance(job.array, range) and job.array and job.array.step > 0:
        written["array"] = f"{job.array[0]}-{job.array[-1]}:{job.array.step}"
    if job.inputs is not None:
        entries = job.inputs if isinstance(job.inputs, list | tuple) else [job.inputs]
        written["inputs"] = list(map(_input_as_written, entries))
    if isinstance(job.umask, int):
        written["umask"] = f"{job.umask:03o}"
    for nested in ("backoff", "startWindow"):
        if isinstance(written.get(nested), dict):
            written[nested] = {to_camel(key): value for key, value in written[nested].items()}
    amounts = {
        name: amount for name in ("cpu", "memory", "gpu") if (amount := written.pop(name, None)) is not None
    }
    if isinstance(others := written.get("resources") or {}, dict):
        written["resources"] = others | amounts
    return job_from_fields(written)


def _input_as_written(entry: object) -> object:
    match entry:
        case None:
            raise InputError("inputs: found None. A record has `outputs` only if its job kept some files.")
        case Outputs():
            return {"digest": entry.lists[-1]}
        case {"from": Outputs() as outputs, **rest}:
            return {"digest": outputs.lists[-1]} | as_written(rest)
    return as_written(entry)


def seconds_in(name: str, time: Time) -> float:
    try:
        return parse_duration(as_written(time))
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def start_window_from(setting: str, initial: str | None) -> dict[str, Time] | None:
    """Make a `Job`'s start window from the value of a flag or a variable. An error names that setting."""
    if initial is not None and not seconds_in(setting, initial):
        raise InputError(f"{setting}: it must be longer than zero. Write it like 90s, 1h30m or 2d.")
    return None if initial is None else {"initial": initial}


def as_written(value: object) -> Any:
    """Convert Python's values to the text that a file would give."""
    match value:
        case timedelta():
            return f"{value.total_seconds():.3f}s"
        case datetime():
            return value.isoformat()
        case _ if hasattr(value, "__fspath__"):
            return value.__fspath__()
        case Mapping():
            return {str(key): as_written(each) for key, each in value.items()}
        case list() | tuple() | range():
            return [as_written(each) for each in value]
        case bool():
            return str(value).lower()
        case int() | float():
            return str(value)
    return value
