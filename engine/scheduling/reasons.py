"""Why a job waits. Each reason is JSON that users read, so its kind and fields are permanent."""

from typing import Annotated, Literal

from pydantic import Field

from mulligan.engine.model import Model, Moment, Number, timestamp
from mulligan.engine.scheduling.fit import (
    FitCause,
    NodeCause,
)
from mulligan.engine.spec.quantities import (
    describe_memory,
)
from mulligan.engine.words import count


class NeverFits(Model):
    kind: Literal["never-fits"] = "never-fits"
    cause: FitCause
    detail: str

    def words(self) -> str:
        return self.detail


class InBackoff(Model):
    kind: Literal["backoff"] = "backoff"
    job_set_id: str
    until: Moment

    def words(self) -> str:
        return (
            f"Too many jobs of set {self.job_set_id} found no node, "
            f"so the set is skipped until {timestamp(self.until)}."
        )


class OverLimit(Model):
    kind: Literal["queue-limit"] = "queue-limit"
    queue: str
    resource: str
    limit: str
    used: str
    held: str
    needed: str

    def words(self) -> str:
        held = "" if self.held == "0" else f", with {self.held} more held for another job"
        return (
            f"Queue {self.queue} uses {self.used} of its limit of {self.limit} {self.resource}{held}, "
            f"and the job needs {self.needed}."
        )


class NoRoom(Model):
    kind: Literal["no-room"] = "no-room"
    nodes: int
    # Counts of nodes, by the end of the sentence "The node ...". A node may have several causes.
    causes: dict[str, int]
    # Counts of nodes by cause, with each node counted once.
    nodes_by_cause: dict[NodeCause, int]

    def words(self) -> str:
        causes = "; ".join(f"{number} of {self.nodes} {cause}" for cause, number in self.causes.items())
        return f"The nodes have no room for it: {causes}." if self.nodes else "No node is running yet."


class Behind(Model):
    kind: Literal["behind"] = "behind"
    queue: str
    jobs: int
    first: str

    def words(self) -> str:
        return f"It is behind {count(self.jobs, 'job')} in queue {self.queue}. The first is {self.first}."


class OverShare(Model):
    kind: Literal["fair-share"] = "fair-share"
    queue: str
    share: Number
    other_queue: str
    other_share: Number

    def words(self) -> str:
        return (
            f"Queue {self.other_queue} goes first: it uses {self.other_share:.0%} of the fleet and "
            f"{self.queue} uses {self.share:.0%}, which is more for its weight."
        )


class Reserved(Model):
    kind: Literal["reserved"] = "reserved"
    nodes: tuple[str, ...]

    def words(self) -> str:
        return f"Room is being held for it on {', '.join(self.nodes)}."


class Preempting(Model):
    kind: Literal["preempting"] = "preempting"
    nodes: tuple[str, ...]
    jobs: tuple[str, ...]

    def words(self) -> str:
        held = f"Room is being held for it on {', '.join(self.nodes)}"
        verb = "has" if len(self.jobs) == 1 else "have"
        return f"{held}, once {', '.join(self.jobs)} {verb} given way." if self.jobs else f"{held}."


class Paused(Model):
    kind: Literal["paused"] = "paused"
    node: str
    peak_bytes: int

    def words(self) -> str:
        return (
            f"It is paused for memory: it has grown to {describe_memory(self.peak_bytes)}, "
            f"and goes on once node {self.node} has room for more."
        )


class NodeSilent(Model):
    kind: Literal["node-silent"] = "node-silent"
    node: str
    since: Moment

    def words(self) -> str:
        return (
            f"Node {self.node} has been away since {timestamp(self.since)}. "
            "A silent node pauses its attempts as their leases end, until it is heard again."
        )


class NodeGone(Model):
    kind: Literal["node-gone"] = "node-gone"
    node: str

    def words(self) -> str:
        return (
            f"Node {self.node} is no longer in the pool, and has not said that this attempt has stopped. "
            "Unless it does, the job goes on when its lease ends: see `nodeLostAfter`."
        )


class AwaitsPilot(Model):
    kind: Literal["pilot"] = "pilot"
    group: str
    pilot: str
    slurm_job_id: str | None
    has_started: bool
    detail: str | None

    def words(self) -> str:
        pilot = f"Pilot {self.pilot}" + (f", Slurm's job {self.slurm_job_id}," if self.slurm_job_id else "")
        if self.has_started:
            return f"{pilot} is starting."
        return f"{pilot} has yet to start" + (f": {self.detail}." if self.detail else ".")


class GroupClosed(Model):
    kind: Literal["group"] = "group"
    group: str
    cause: str
    until: Moment | None = None
    # The end of the sentence "The group ...".
    detail: str

    def words(self) -> str:
        again = f" It tries again at {timestamp(self.until)}." if self.until else ""
        return f"Group {self.group} {self.detail.rstrip('.')}.{again}"


Reason = Annotated[
    NeverFits
    | InBackoff
    | OverLimit
    | NoRoom
    | Behind
    | OverShare
    | Reserved
    | Preempting
    | Paused
    | NodeSilent
    | NodeGone
    | AwaitsPilot
    | GroupClosed,
    Field(discriminator="kind"),
]
