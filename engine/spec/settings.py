"""A pool's settings."""

from typing import Annotated

from pydantic import Field, field_validator

from mulligan.engine.spec.base import Name, Spec
from mulligan.engine.spec.durations import Duration, PositiveDuration
from mulligan.engine.spec.files import StoreLocation

SHORTEST_LEASE = 5.0
# Temporal's SDK polls a server that was away at least every 12 s.
_SHORTEST_LAST_CALL = 15.0


class Quarantine(Spec):
    after_jobs: Annotated[int, Field(ge=0, le=100)] = 3
    duration: PositiveDuration = 600.0


class Settings(Spec):
    # Every attempt is in the job's record, and the record is one payload.
    global_max_retries: Annotated[int, Field(ge=0, le=1000)] = 20
    default_policy_name: Name = "default"
    round_interval: Duration = 1.0
    node_lost_after: Duration = 600.0
    forget_nodes_after: Duration = 3600.0
    wait_for_nodes: bool = False
    reserve_after: Duration = 60.0
    quarantine: Quarantine = Quarantine()
    shared_filesystem: bool = False
    omit_error_lines: bool = False
    store: StoreLocation | None = None
    preempt_after: Duration = 30.0
    preemptible_priority_classes: Annotated[tuple[Name, ...], Field(max_length=32)] = ()
    protect_others_jobs: bool = True

    @property
    def last_call_within(self) -> float:
        """The time that a silent node gets to take its job's last call."""
        return max(self.node_lost_after / 5, _SHORTEST_LAST_CALL)

    @field_validator("node_lost_after")
    @classmethod
    def _outlasts_a_few_heartbeats(cls, seconds: float) -> float:
        if seconds < SHORTEST_LEASE:
            raise ValueError(f"healthy nodes would be taken for lost. Use {SHORTEST_LEASE:g}s or more.")
        return seconds
