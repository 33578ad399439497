"""What a job gets as it is submitted, from its queue, from the settings and from how it was written."""

from typing import Any

from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.quantities import CPU
from mulligan.engine.spec.thread_counts import THREADS_VARIABLE

# A stored job does not show whether its cpu was stated, and every release passes a variable on.
GPU_MASK = "CUDA_VISIBLE_DEVICES"


def with_defaults(spec: JobSpec, config: Config) -> JobSpec:
    if "keep_running_offline" not in spec.model_fields_set:
        choices = (each.keep_running_offline for each in config.declared_lineage(spec.queue))
        spec = spec.but(keep_running_offline=next((each for each in choices if each is not None), False))
    if (spec.pod or {}).get("priorityClassName") in config.settings.preemptible_priority_classes:
        spec = spec.but(preemptible=not spec.fail_fast)
    if spec.states_cpu and not spec.image:
        spec = spec.but(env={THREADS_VARIABLE: str(max(spec.resources[CPU] // 1000, 1))} | spec.env)
    return spec


def as_stated(spec: JobSpec) -> dict[str, Any]:
    """As JSON from which `with_defaults` can still tell what was left out."""
    fields = spec.model_dump(mode="json")
    if not spec.states_cpu:
        del fields["resources"][CPU]
    if "keep_running_offline" in spec.model_fields_set:
        fields["keepRunningOffline"] = spec.keep_running_offline
    return fields


def gpu_mask_warning(specs: list[JobSpec]) -> str | None:
    if not any(GPU_MASK in (*each.env, *each.matrix) and not each.image for each in specs):
        return None
    return (
        f"a job's own {GPU_MASK} has no effect: it gets the GPUs that it is granted. Ask for them with `gpu`."
    )
