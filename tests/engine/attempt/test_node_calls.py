"""When a job gives a silent node's attempt up."""

import pytest

from mulligan.engine.attempt.lease import silence_limit
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.node_calls import CallEnding, NodeCall
from mulligan.engine.model import moment
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.settings import Settings


def repeated_call(lost_after, **changes):
    request = AttemptRequest(
        id=AttemptId(job="j", submitted_at=moment(0), number=1), pool="p", node="n", agent="a", first_address="n",
        spec=JobSpec(command="x"), resources={}, start_window=60, config_version=0, node_lost_after=lost_after,
        last_call_within=Settings(node_lost_after=lost_after).last_call_within,
    )  # fmt: skip
    return NodeCall.first(request.but(**changes)).after(CallEnding.STILL_RUNNING)


def waits_until_lost(call, ending):
    waits = []
    while isinstance(call, NodeCall):
        waits.append(call.pick_up_within)
        call = call.after(ending)
    assert call.ending == "lease-expired"
    return waits


@pytest.mark.parametrize("lost_after", [5, 15, 60, 150, 600, 86400])
def test_a_last_call_never_shortens_the_wait_that_the_lease_counts_on_and_hardly_lengthens_it(lost_after):
    waits = waits_until_lost(repeated_call(lost_after).after(CallEnding.TIMED_OUT), CallEnding.NOT_PICKED_UP)
    longer_by = sum(waits) + silence_limit(lost_after) - lost_after
    assert len(waits) == 2 and waits[1] >= 15 and 0 <= longer_by <= (15 if lost_after < 60 else 0)


def test_a_last_call_that_an_outage_covered_is_made_again_but_not_for_ever():
    assert waits_until_lost(repeated_call(600), CallEnding.NOT_PICKED_UP_IN_OUTAGE) == [480, *[120] * 5]


def test_a_stored_grant_gives_no_last_call():
    assert waits_until_lost(repeated_call(600, last_call_within=0), CallEnding.NOT_PICKED_UP_IN_OUTAGE) == [
        600
    ]
