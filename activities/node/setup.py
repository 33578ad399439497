"""All that a node's activities know of their node."""

from collections.abc import Callable
from dataclasses import dataclass

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.log_files import DEFAULT_LOG_LIMIT
from mulligan.activities.node.options import NodeOptions, Trust
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.node.process.user import JobUser
from mulligan.engine.spec.node import NodeSpec


@dataclass(frozen=True, kw_only=True)
class NodeSetup:
    pool: str
    spec: NodeSpec
    # Where a gang's other replicas reach it.
    address: str
    dirs: NodeDirs
    cgroup_parent: str | None
    trust: Trust
    # These two are asked each time, since on the embedded stack they change as its clients come and go.
    options: Callable[[], NodeOptions]
    # The environment that a job inherits, given the caller named in its envelope.
    inheritance: Callable[[str | None], InheritedEnvironment]
    log_limit: int = DEFAULT_LOG_LIMIT
    user: JobUser | None = None
    # Temporal is on this machine too, so the two sleep and wake together.
    is_embedded: bool = False
