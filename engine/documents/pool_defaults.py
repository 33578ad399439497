"""What a job gets as it is submitted, from its queue and from the settings."""

from collections.abc import Sequence
from typing import Any

from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime

GPU_MASK = "CUDA_VISIBLE_DEVICES"
SMALLEST_PACKED_ARRAY = 500


def with_defaults(spec: JobSpec, config: Config) -> JobSpec:
    """Apply the defaults. The submitter does it before signing, and a job's workflow if none has."""
    if "keep_running_offline" not in spec.model_fields_set:
        choices = (each.keep_running_offline for each in config.declared_lineage(spec.queue))
        spec = spec.but(keep_running_offline=next((each for each in choices if each is not None), False))
    if (spec.pod or {}).get("priorityClassName") in config.settings.preemptible_priority_classes:
        spec = spec.but(preemptible=not spec.fail_fast)
    uses_store = spec.has_files or spec.cache or spec.needs_runtime is not Runtime.POD
    return spec.but(store=config.settings.store if uses_store else None)


def with_default_packs(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Let a submission's large arrays pack, where their jobs then fare as they would alone."""
    awaited_by_index = {name for spec in specs for name in spec.after_each}
    return [
        spec.but(pack="auto") if _packs_by_default(spec) and spec.name not in awaited_by_index else spec
        for spec in specs
    ]


def _packs_by_default(spec: JobSpec) -> bool:
    # A pack runs on through failures, and may repeat what it had not reported when its node was lost.
    counts_failures = spec.fail_fast or spec.max_failures or (spec.set_terms and spec.set_terms.max_failures)
    # Slurm's commands read Temporal's index, and the submitter looks up only what is to be a job.
    needs_jobs = spec.after_each or spec.replicas > 1 or spec.numeric_id or spec.cache
    may_be_a_pod = spec.image or spec.needs_runtime is Runtime.POD
    is_large = (spec.array or 0) >= SMALLEST_PACKED_ARRAY
    return is_large and not (spec.pack or counts_failures or needs_jobs or may_be_a_pod)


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
