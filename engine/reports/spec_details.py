"""What `show` tells of a job besides its record. This is JSON that users read."""

import shlex
from typing import Self

from pydantic import model_serializer

from mulligan.engine.attempt.use_curve import CurrentUse, UseCurve
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.model import Model, Moment, Number, moment
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.matrix import combination
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.output_patterns import shared_folder_of
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, describe_memory, disk_in
from mulligan.engine.spec.start_time import earliest_start
from mulligan.engine.spec.thread_counts import THREADS_VARIABLE
from mulligan.engine.words import count, first_few, shortened

_MOST_VALUE_BYTES = 200
_MOST_VARIABLES = 12
_SEALED = "(sealed)"


class SpecDetails(Model):
    command: str | tuple[str, ...] | None
    init: tuple[str | tuple[str, ...], ...]
    image: str | None
    env: dict[str, str]
    # The name of each variable's secret.
    secrets: dict[str, str]
    working_dir: str | None
    # Paths, and "from JOB" for another job's outputs.
    inputs: tuple[str, ...]
    cpu: Number
    memory_bytes: int
    disk_bytes: int | None
    gpus: int
    replicas: int
    time_limit_seconds: Number | None
    not_before: Moment | None
    # The runtime of the latest attempt, or before that the only one that its image allows.
    runtime: Runtime | None

    @classmethod
    def of(cls, spec: JobSpec, record: Record) -> Self:
        index = record.index if isinstance(record, JobRecord) else None
        runtime = record.attempts[-1].runtime if record.attempts else spec.needs_runtime
        is_in_callers = spec.caller_dir and runtime is not Runtime.POD
        return cls(
            command=spec.command,
            init=spec.init,
            image=spec.image,
            env={
                name: _SEALED if spec.sealed else value
                for name, value in spec.env.items()
                if name != THREADS_VARIABLE
            }
            | ({} if index is None else combination(spec.matrix, index)),
            secrets=spec.secrets,
            working_dir=shared_folder_of(spec) if is_in_callers else spec.working_dir,
            inputs=inputs_in_words(spec),
            cpu=spec.resources[CPU] / 1000,
            memory_bytes=spec.resources[MEMORY],
            disk_bytes=disk_in(spec.resources) or None,
            gpus=spec.resources.get(GPU, 0),
            replicas=spec.replicas,
            time_limit_seconds=record.new_time_limit_seconds or spec.time_limit,
            not_before=moment(earliest_start(spec.not_before, record.submitted_at))
            if spec.not_before
            else None,
            runtime=runtime,
        )

    def in_words(self) -> dict[str, str | None]:
        variables = [
            f"{name}={shlex.quote(shortened(value, _MOST_VALUE_BYTES))}" for name, value in self.env.items()
        ]
        if (more := len(variables) - _MOST_VARIABLES) > 0:
            variables[_MOST_VARIABLES:] = [f"and {more} more, which --json shows"]
        variables += [f"{name}=<secret {secret}>" for name, secret in self.secrets.items()]
        sizes = [f"{self.cpu:g} cpu", describe_memory(self.memory_bytes), count(self.gpus, "GPU")]
        if self.disk_bytes:
            sizes.append(f"{describe_memory(self.disk_bytes)} disk")
        return {
            "Image": self.image,
            "Init": "\n".join(map(as_typed, self.init)),
            "Command": as_typed(self.command) if self.command else None,
            "Variables": "\n".join(variables),
            "Directory": self._directory(),
            "Inputs": first_few(self.inputs, _MOST_VARIABLES),
            "Resources": ", ".join(sizes),
        }

    def _directory(self) -> str:
        in_pod = self.image and self.runtime is Runtime.POD
        if (folder := self.working_dir) and (in_pod or folder.startswith("/")):
            return folder
        if in_pod:
            return "the image's own"
        scratch = f"{folder}, in the scratch folder" if folder else "the scratch folder"
        return f"{scratch}, unless it runs as a pod" if self.image and not self.runtime else scratch


class JobDetails(Model):
    """A job as `show` knows it. In JSON its record and its spec are one object."""

    record: Record
    spec: SpecDetails
    # What each replica of a running attempt uses, and the curves of the latest attempts. The JSON has
    # these only if they were read.
    use: tuple[CurrentUse, ...] = ()
    curves: tuple[UseCurve, ...] = ()

    @classmethod
    def of(cls, spec: JobSpec, record: Record) -> Self:
        return cls(record=record, spec=SpecDetails.of(spec, record))

    @model_serializer
    def _flat(self) -> dict[str, object]:
        lists = {"use": self.use, "curves": self.curves} if "use" in self.model_fields_set else {}
        return (
            self.record.model_dump(mode="json")
            | self.spec.model_dump(mode="json")
            | {name: [each.model_dump(mode="json") for each in items] for name, items in lists.items()}
        )


def inputs_in_words(spec: JobSpec) -> tuple[str, ...]:
    return (*spec.inputs, *(f"from {each.id or each.label}" for each in spec.producers))


def as_typed(command: str | tuple[str, ...]) -> str:
    return command.rstrip("\n") if isinstance(command, str) else shlex.join(command)
