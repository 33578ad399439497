"""What a node decides alone about its memory, and what it tells the pool."""

import pytest

from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.attempt.node_room import Holding, NodeRoom
from mulligan.engine.attempt.use_reports import AttemptUse, UseReports, first_holding
from mulligan.engine.model import moment
from mulligan.engine.scheduling.growth import GrowthTerms

GI, NOW = 1 << 30, 1e9


def running(booked, request=None, **fields):
    return Holding(request=(request or booked) * GI, ceiling=100 * GI, booked=booked * GI, **fields)


def passing(booked, request=None, **fields):
    return running(booked, request, use=booked * GI + 1, peak=booked * GI + 1, **fields)


def shared(**holdings):
    (room := NodeRoom(100 * GI, holdings)).share(NOW)
    return room


def victims(room):
    return [key for key, each in room.holdings.items() if each.gives_way]


def test_a_booking_that_is_passed_rises_as_far_as_the_node_has_room():
    assert shared(a=passing(12)).holdings["a"].booked // GI == 13
    tight = shared(a=passing(60), b=running(39))
    assert (tight.holdings["a"].booked, tight.paused, tight.free) == (61 * GI, [], 0)


def test_on_a_full_node_it_is_paused_and_no_new_work_is_taken_even_if_that_would_fit():
    room = shared(a=passing(60), b=running(40))
    assert (room.paused, victims(room)) == (["a"], [])
    assert not room.admit("new", Holding(1, 1, 0), NOW)


def test_unbooked_room_that_the_machine_does_not_really_have_is_not_given():
    for spare, booked in ((-1, 12 * GI), (GI // 2, 12 * GI + GI // 2 + 1)):
        (room := NodeRoom(100 * GI, {"a": passing(12), "b": running(1)})).share(NOW, spare)
        assert room.holdings["a"].booked == booked


def test_freed_room_goes_to_the_most_work_done_first():
    room = shared(young=passing(40, worked=5), old=passing(40, worked=50), other=running(19))
    assert [room.holdings[each].booked // GI for each in ("young", "old")] == [40, 40]
    assert room.holdings["old"].booked > room.holdings["young"].booked == 40 * GI + 1


@pytest.mark.parametrize(
    ("fields", "gives_way"),
    [
        ({"worked": 5, "waited": 59}, False),
        ({"worked": 5, "waited": 60}, True),
        ({"worked": 3600, "waited": 3599}, False),
        ({"worked": 3600, "waited": 3600}, True),
        ({"worked": 3600, "waited": 60, "is_replica": True}, True),
    ],
)
def test_it_waits_as_long_as_it_has_run_and_at_least_a_minute(fields, gives_way):
    assert bool(victims(shared(a=passing(60, **fields), b=running(40)))) is gives_way


@pytest.mark.parametrize(
    ("holdings", "victim"),
    [
        ({"young": passing(40, 50, worked=1), "far": passing(30, 10), "near": passing(30, 25)}, "far"),
        ({"old": passing(50, 60, worked=9), "young": passing(50, 60, worked=1)}, "young"),
    ],
)
def test_when_all_are_paused_one_gives_way_at_once_and_no_second_while_it_dies(holdings, victim):
    (room := shared(**holdings)).share(NOW)
    assert victims(room) == [victim]


def test_only_an_elastic_booking_falls_and_only_once_it_has_settled():
    def after(seconds, **fields):
        return (
            shared(a=running(50, peak=12 * GI, began_at=NOW - seconds, **fields)).holdings["a"].booked // GI
        )

    assert [after(59, falls_after=60), after(60, falls_after=60), after(9999)] == [50, 13, 50]


def test_elastic_headroom_is_taken_back_only_to_spare_a_kill():
    lender = running(40, peak=37 * GI, falls_after=60, began_at=NOW - 99)
    assert shared(a=passing(60), lender=lender).paused == ["a"]
    room = shared(a=passing(60, waited=60), lender=lender)
    assert (room.paused, victims(room), room.holdings["lender"].booked // GI) == ([], [], 37)


def test_new_work_takes_what_unsettled_elastic_attempts_can_spare_and_nothing_of_others():
    room = shared(elastic=running(50, peak=12 * GI, falls_after=60, began_at=NOW), plain=running(50))
    assert not room.admit("large", running(37), NOW) and room.admit("small", running(30), NOW)
    assert {key: each.booked // GI for key, each in room.holdings.items()} == {
        "elastic": 20,
        "plain": 50,
        "small": 30,
    }


def use(job, peak, seconds, *, settle_after=60, is_paused=False):
    terms = GrowthTerms(request=10 * GI, booking=10 * GI, ceiling=100 * GI, settle_after=settle_after)
    holding = first_holding(0, terms, is_replica=False)._replace(
        peak=int(peak * GI), began_at=NOW - seconds, use=is_paused * 100 * GI
    )
    return AttemptUse(AttemptId(job=job, submitted_at=moment(0), number=1), terms, holding)


def test_a_rise_is_told_at_once_falls_share_a_message_and_steady_use_is_not_told():
    reports = UseReports()

    def told(*uses):
        return [(each.job, each.peak // GI, each.is_settled) for each in reports.due(uses, NOW)]

    assert told(use("a", 2, 5), use("b", 12, 5)) == [("b", 12, False)]
    assert told(use("a", 2, 61), use("b", 12, 61), use("c", 1, 59)) == []
    assert told(use("a", 2, 63), use("b", 12, 63), use("c", 1, 61)) == [("a", 2, True), ("c", 1, True)]
    assert told(use("a", 2.05, 900), use("b", 12, 900), use("c", 1, 900)) == []
    assert told(use("a", 3, 901)) == [("a", 3, True)]


def test_a_job_that_only_grows_is_told_of_when_it_passes_its_request_is_paused_and_goes_on():
    reports = UseReports()

    def told(peak, **fields):
        return [
            each.is_paused for each in reports.due([use("a", peak, 900, settle_after=None, **fields)], NOW)
        ]

    steps = [
        told(1),
        told(10),
        told(10.1),
        told(10.1, is_paused=True),
        told(10.1, is_paused=True),
        told(10.1),
    ]
    assert steps == [[], [], [False], [True], [], [False]]
