"""What a job gets as it is submitted, from its queue and from the settings."""

from typing import Any

from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime

GPU_MASK = "CUDA_VISIBLE_DEVICES"


def with_defaults(spec: JobSpec, config: Config) -> JobSpec:
    """Apply the defaults. The submitter does it before signing, and a job's workflow if none has."""
    if "keep_running_offline" not in spec.model_fields_set:
        choices = (each.keep_running_offline for each in config.declared_lineage(spec.queue))
        spec = spec.but(keep_running_offline=next((each for each in choices if each is not None), False))
    if (spec.pod or {}).get("priorityClassName") in config.settings.preemptible_priority_classes:
        spec = spec.but(preemptible=not spec.fail_fast)
    uses_store = spec.has_files or spec.cache or spec.needs_runtime is not Runtime.POD
    return spec.but(store=config.settings.store if uses_store else None)


def as_stated(spec: JobSpec) -> dict[str, Any]:
    """Dump the spec as JSON from which `with_defaults` can still tell what was left out."""
    return spec.model_dump(mode="json", exclude={"keep_running_offline"} - spec.model_fields_set)


def gpu_mask_warning(specs: list[JobSpec]) -> str | None:
    if not any(
        GPU_MASK in (*each.env, *each.matrix) and each.needs_runtime is not Runtime.POD for each in specs
    ):
        return None
    return (
        f"a job's own {GPU_MASK} has no effect: it gets the GPUs that it is granted. Ask for them with `gpu`."
    )
