"""The jobs that `submit --dry-run` would have submitted."""

from collections.abc import Sequence

from mulligan.cli.render.terminal import print_columns, print_json, tell
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.reports.spec_details import as_typed, inputs_in_words
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import CPU, GPU, MEMORY, describe_memory
from mulligan.engine.words import count, first_few, shortened

_MOST_COMMAND_BYTES = 80


def print_plan(jobs: Sequence[Written], *, as_json: bool) -> None:
    specs = [spec for spec, _ in jobs]
    if as_json:
        print_json({"jobs": list(map(_entry, specs))})
    else:
        print_columns(
            specs,
            {
                "NAME": lambda spec: spec.name,
                "JOBS": lambda spec: spec.array or 1,
                "QUEUE": lambda spec: spec.queue,
                "SET": lambda spec: spec.job_set_id,
                "CPU": lambda spec: f"{spec.resources[CPU] / 1000:g}",
                "MEMORY": lambda spec: describe_memory(spec.resources[MEMORY]),
                "GPU": lambda spec: spec.resources.get(GPU),
                "SCHEDULE": _schedule_of,
                "AFTER": lambda spec: first_few(_awaited(spec)),
                "INPUTS": lambda spec: first_few(inputs_in_words(spec)),
                "COMMAND": lambda spec: shortened(
                    " ".join(as_typed(spec.command or ()).split()), _MOST_COMMAND_BYTES
                ),
            },
        )
    tell(f"This would submit {count(sum(spec.array or 1 for spec in specs), 'job')}. Nothing was submitted.")


def _schedule_of(spec: JobSpec) -> str | None:
    return spec.schedule or (spec.set_terms.schedule if spec.set_terms else None)


def _awaited(spec: JobSpec) -> list[str]:
    return list(dict.fromkeys(name for names in spec.awaited.values() for name in names))


def _entry(spec: JobSpec) -> dict[str, object]:
    return {
        "name": spec.name,
        "size": spec.array,
        "queue": spec.queue,
        "jobSetId": spec.job_set_id,
        "command": spec.command,
        "cpu": spec.resources[CPU] / 1000,
        "memoryBytes": spec.resources[MEMORY],
        "gpus": spec.resources.get(GPU, 0),
        "schedule": _schedule_of(spec),
        "after": _awaited(spec),
        "inputs": inputs_in_words(spec),
    }
