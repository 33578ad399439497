from types import SimpleNamespace

import pytest

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.job.attempt_record import deciding_rank
from mulligan.engine.job.live_attempt import LiveAttempt
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.scheduling.growth import GrowthTerms


@pytest.mark.parametrize(
    ("paused", "peak", "settle_after", "ending"),
    [(50, 200, None, "oom"), (50, 80, 60, "reclaimed"), (5, 200, None, "timeout"), (50, 80, None, "timeout")],
)
def test_a_gang_whose_time_ran_out_while_a_replica_waited_for_room_lacked_memory(
    paused, peak, settle_after, ending
):
    terms = GrowthTerms(request=100, booking=100, ceiling=999, settle_after=settle_after)
    attempt = LiveAttempt(SimpleNamespace(growth=terms, placements="ab"), SimpleNamespace(time_limit=1000))
    attempt.add_outcome(1, Outcome(ending=Ending.TIMEOUT, failure=Failure(category="timeout")))
    attempt.add_outcome(0, Outcome(ending=Ending.ABANDONED, paused_seconds=paused, peak_memory=peak))
    assert attempt.outcomes[deciding_rank(attempt.outcomes)].ending == ending
