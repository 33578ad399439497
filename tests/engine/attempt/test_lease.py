"""Which attempts a node keeps alive while no call attends them."""

from types import SimpleNamespace

import pytest

from mulligan.engine.attempt.lease import (
    SPARSE_HEARTBEAT_INTERVAL,
    age_of_open_call,
    call_silence_limit,
    silence_limit,
)
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.job.attempt_record import is_wanted
from mulligan.engine.job.record import Replica
from mulligan.engine.job.state import State
from mulligan.engine.model import moment

GANG = (Replica(rank=0, node="a"), Replica(rank=1, node="b"))


@pytest.mark.parametrize(
    ("state", "replicas", "number", "rank", "node", "expected"),
    [
        (State.RUNNING, None, 3000, 0, "a", True),
        (State.RUNNING, None, 3000, 0, "b", False),
        (State.RUNNING, None, 2999, 0, "a", False),
        (State.QUEUED, None, 3000, 0, "a", False),
        (State.RUNNING, GANG, 3000, 1, "b", True),
        (State.RUNNING, GANG, 3000, 1, "a", False),
        (State.RUNNING, None, 3000, 1, "b", True),
    ],
)
def test_only_the_latest_attempt_of_a_running_job_is_wanted_and_only_on_its_node(
    state, replicas, number, rank, node, expected
):
    record = SimpleNamespace(
        state=state, attempts=[SimpleNamespace(number=3000, node="a", replicas=replicas)]
    )
    attempt = AttemptId(job="j", submitted_at=moment(0), number=number, rank=rank)
    assert is_wanted(record, attempt, node) is expected


@pytest.mark.parametrize("lost_after", [600, 601, 3600, 86400])
def test_a_lease_renewed_by_an_open_call_ends_before_a_job_whose_call_times_out_at_once_gives_up(lost_after):
    lease_ends = -age_of_open_call(lost_after) + lost_after * 0.9
    assert lease_ends < lost_after - silence_limit(lost_after)
    assert call_silence_limit(lost_after) >= SPARSE_HEARTBEAT_INTERVAL + 40


def test_a_short_lease_keeps_its_frequent_heartbeats():
    assert call_silence_limit(599) == silence_limit(599) == 60
