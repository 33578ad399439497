"""What a cluster's operator chose."""

from dataclasses import dataclass
from pathlib import Path

from mulligan.engine.spec.pod_privileges import Privilege


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    kubeconfig: Path | None = None
    context: str | None = None
    selector: str | None = None
    # The prefix of the cluster's nodes' names in the pool.
    prefix: str | None = None
    # The first is for jobs that name none.
    namespaces: tuple[str, ...] = ()
    allowed: frozenset[Privilege] = frozenset()
    checkpoint_claim: str | None = None
    samples_memory: bool = False
    # Mulligan's image, for the container that moves a job's files; and the Secret with its variables.
    store_image: str | None = None
    store_secret: str | None = None
