import pytest

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.short_node import ElasticUse, UseReports, choose_victims, read_outside_kill
from mulligan.engine.model import moment
from mulligan.engine.scheduling.growth import GrowthTerms

GI = 1 << 30


def use(job, current, request, seconds=100, *, keeps_request=False):
    terms = GrowthTerms(
        request=request * GI,
        booking=request * GI,
        limit=100 * GI,
        settle_after=60,
        keeps_request=keeps_request,
    )
    size = int(current * GI)
    return ElasticUse(AttemptId(job=job, submitted_at=moment(0), number=1), terms, size, size, seconds)


@pytest.mark.parametrize(
    ("uses", "victims"),
    [
        ([use("a", 40, 50), use("b", 50, 10)], {}),
        ([use("a", 50, 50), use("b", 50, 50)], {}),
        ([use("alone", 100, 10)], {}),
        ([use("young", 40, 50, 1), use("far", 30, 10), use("near", 30, 25)], {"far": "oom"}),
        ([use("old", 50, 60), use("young", 50, 60, 1)], {"young": "reclaimed"}),
        ([use("old", 50, 60), use("young", 1, 50, 1, keeps_request=True)], {"old": "reclaimed"}),
        ([use("old", 60, 70), use("middle", 50, 60, 9), use("tiny", 1, 5, 1)], {"middle": "reclaimed"}),
        (
            [use("old", 80, 90), use("young", 30, 40, 1), use("over", 30, 10)],
            {"over": "oom", "young": "reclaimed"},
        ),
    ],
)
def test_a_short_node_stops_as_few_as_will_do_and_those_over_their_request_first(uses, victims):
    assert {attempt.job: ending for attempt, ending in choose_victims(uses, 100 * GI).items()} == victims


def test_a_rise_is_told_at_once_falls_share_a_message_and_steady_use_is_not_told():
    reports = UseReports()

    def told(*uses):
        return [(mark.job, mark.peak // GI, mark.is_settled) for mark in reports.due(uses)]

    assert told(use("a", 2, 10, 5), use("b", 12, 10, 5)) == [("b", 12, False)]
    assert told(use("a", 2, 10, 61), use("b", 12, 10, 61), use("c", 1, 10, 59)) == []
    assert told(use("a", 2, 10, 63), use("b", 12, 10, 63), use("c", 1, 10, 61)) == [
        ("a", 2, True),
        ("c", 1, True),
    ]
    assert told(use("a", 2.05, 10, 900), use("b", 12, 10, 900), use("c", 1, 10, 900)) == []
    assert told(use("a", 3, 10, 901)) == [("a", 3, True)]


@pytest.mark.parametrize(
    ("peak", "asked", "keeps_request", "expected"),
    [
        (5, 10, False, ("reclaimed", 5)),
        (5, 10, True, ("evicted", 5)),
        (20, 10, True, ("oom", 20)),
        (100, 10, False, ("oom", 99)),
        (100, 100, False, ("reclaimed", 99)),
        (99, 100, True, ("oom", 100)),
    ],
)
def test_a_kill_at_the_shared_limit_is_one_at_its_own_only_when_that_was_booked(
    peak, asked, keeps_request, expected
):
    ending, size = read_outside_kill(peak * GI, use("a", 0, asked, keeps_request=keeps_request).terms)
    assert (ending, size // GI) == expected
