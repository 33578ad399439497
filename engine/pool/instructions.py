"""What the pool's state machine asks its workflow to do after a step."""

from dataclasses import dataclass, field

from mulligan.engine.pool.messages import Answer, ResyncRequest
from mulligan.engine.retry.round import RoundInput


@dataclass
class PoolInstructions:
    deliver: list[Answer] = field(default_factory=list)
    # A whole set's, which must hold up no other answer.
    deliver_slowly: list[Answer] = field(default_factory=list)
    # Jobs whose workers await an answer, and will get none for now.
    release: list[str] = field(default_factory=list)
    start_round: RoundInput | None = None
    # Jobs to look up, in case they were terminated and so never reported.
    audit: list[str] = field(default_factory=list)
    # Jobs to ask for their state again.
    resend: list[str] = field(default_factory=list)
    # Nodes whose sessions to end, each with the reason.
    refuse_nodes: dict[str, str] = field(default_factory=dict)
    # A resync to start, unless it is running already.
    resync: ResyncRequest | None = None
    warnings: list[str] = field(default_factory=list)
    wake_at: float | None = None
