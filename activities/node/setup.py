"""All that a node's activities know of their node."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.log_files import DEFAULT_LOG_LIMIT
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.node.trust import Trust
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
    # The account of the jobs, if not the agent's own. A person's job has a copy of the setup, with theirs.
    user: JobUser | None = None
    is_for_person: bool = False
    # Temporal is on this machine too, so the two sleep and wake together.
    is_embedded: bool = False
    is_pilot: bool = False
    # The id of the job in a real Slurm that the node runs in.
    slurm_job: str | None = None

    @property
    def ends_with_its_agent(self) -> bool:
        """Whether no later agent will attach to the node's attempts."""
        return self.is_pilot or self.spec.lifetime is not None

    @property
    def has_other_users(self) -> bool:
        """Whether any of its jobs may run under an account other than the agent's."""
        return bool(self.user or self.options().people_file)

    def for_person(self, user: JobUser) -> "NodeSetup":
        return replace(self, user=user, is_for_person=True)
