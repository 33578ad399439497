"""What a cluster's operator chose."""

from dataclasses import dataclass
from pathlib import Path

from mulligan.engine.pods.guard import Power


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    kubeconfig: Path | None = None
    context: str | None = None
    selector: str | None = None
    # Of its nodes' names in the pool.
    prefix: str | None = None
    # The first is for jobs that name none.
    namespaces: tuple[str, ...] = ()
    allowed: frozenset[Power] = frozenset()
    checkpoint_claim: str | None = None
