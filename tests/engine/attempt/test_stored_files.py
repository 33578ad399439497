"""Which stored checkpoint an attempt starts from."""

from types import SimpleNamespace

import pytest

from mulligan.engine.attempt.stored_files import Kept, checkpoints_to_restore


@pytest.mark.parametrize(
    ("replicas", "stored", "last_attempt_here", "expected"),
    [
        (1, [(1, 0), (2, 0)], 0, [(2, 0)]),
        (1, [(1, 0), (2, 0)], 1, [(2, 0)]),
        (1, [(1, 0), (2, 0)], 2, []),
        (1, [(1, 0)], 2, []),
        (1, [(3, 0)], 0, []),
        (2, [(2, 0), (1, 1), (1, 0)], 2, [(1, 1), (2, 0)]),
        (2, [(2, 0), (2, 1)], 3, []),
    ],
)
def test_a_third_attempt_gets_each_ranks_latest_unless_its_node_has_a_newer(
    replicas, stored, last_attempt_here, expected
):
    def digest(attempt, rank):
        return f"{attempt}{rank}" * 32

    request = SimpleNamespace(id=SimpleNamespace(number=3), spec=SimpleNamespace(replicas=replicas))
    kept = [Kept(attempt=attempt, rank=rank, checkpoint=digest(attempt, rank)) for attempt, rank in stored]
    assert checkpoints_to_restore(request, kept, last_attempt_here) == [digest(*each) for each in expected]
