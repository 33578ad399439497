"""Makes one attempt's record from the outcomes of its replicas."""

from mulligan.engine.job.node_messages import Outcome
from mulligan.engine.job.record import Attempt
from mulligan.engine.retry.failure import Ending


def deciding_rank(outcomes: dict[int, Outcome]) -> int:
    """The first replica to fail, except that a plain exit yields to any other cause.

    When one replica is killed or lost its peers often crash, and may be heard from sooner.
    """

    def precedence(rank: int) -> tuple[bool, bool, float]:
        outcome = outcomes[rank]
        finished = outcome.finished_at.timestamp() if outcome.finished_at else 0
        return not outcome.failure, outcome.ending is Ending.EXITED, finished

    return min(outcomes, key=precedence)


def ended(attempt: Attempt, outcomes: dict[int, Outcome], rank: int, node: str) -> Attempt:
    outcome, failure = outcomes[rank], outcomes[rank].failure
    replicas = attempt.replicas and tuple(
        replica.but(
            exit_code=outcomes[replica.rank].exit_code,
            peak_memory_bytes=outcomes[replica.rank].peak_memory,
            started_at=outcomes[replica.rank].started_at,
            finished_at=outcomes[replica.rank].finished_at,
        )
        for replica in attempt.replicas
    )
    return attempt.but(
        node=node if failure else attempt.node,
        peak_memory_bytes=max(
            (each.peak_memory for each in outcomes.values() if each.peak_memory), default=None
        ),
        memory_enforcement=outcome.enforcement,
        exit_code=outcome.exit_code,
        category=failure and failure.category,
        subcategory=failure and failure.subcategory,
        message=" ".join(filter(None, (outcome.message, failure.hint if failure else None))) or None,
        started_at=min(
            (each.started_at for each in outcomes.values() if each.started_at), default=attempt.started_at
        ),
        finished_at=max(each.finished_at for each in outcomes.values() if each.finished_at),
        replicas=replicas,
    )
