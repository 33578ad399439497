"""Which attempts a node keeps alive while no call attends them."""

from types import SimpleNamespace

import pytest

from mulligan.engine.job.lease import is_wanted
from mulligan.engine.job.node_messages import AttemptId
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
