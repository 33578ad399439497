import math
from collections import Counter
from itertools import pairwise

import pytest

from mulligan.engine.job.state import State
from mulligan.engine.model import BATCH_BYTES, json_bytes
from mulligan.engine.reports.announcement import body_of
from mulligan.engine.reports.webhook_backlog import (
    BacklogState,
    LookAtSet,
    Reply,
    Send,
    WaitUntil,
    WebhookBacklog,
)
from support.webhooks import end_of, failed_job, stopped_job

REFUSED, LIMITED = Reply(problem="400"), Reply(problem="429", is_rate_limited=True)


def calls_for(arrivals, answer=lambda now, body: Reply(), finishes_at=math.inf):
    """Runs a backlog to its end, and stores and reopens it after each call. Returns (time, body) pairs."""
    backlog, now, calls = WebhookBacklog(BacklogState(webhook="w"), 0), 0, []
    coming = sorted(arrivals, key=lambda each: each[0])
    while True:
        while coming and coming[0][0] <= now:
            backlog.handle_end(end_of(coming.pop(0)[1]), now)
        match backlog.step(now):
            case Send(message):
                calls.append((now, body_of(message)))
                backlog.handle_reply(answer(*calls[-1]), now)
                backlog = WebhookBacklog(
                    BacklogState.model_validate_json(backlog.state.model_dump_json()), now
                )
            case LookAtSet(key):
                backlog.handle_look(key, now >= finishes_at, now)
            case WaitUntil(until):
                assert until > now
                now = min(until, coming[0][0]) if coming else until
            case None if coming:
                now = coming[0][0]
            case None:
                return calls


def lone(*times):
    return [(time, failed_job(f"j{number}", f"set{number}")) for number, time in enumerate(times)]


def ids_by_time(calls):
    return [(time, body["job"]["id"]) for time, body in calls]


def named_in(calls):
    return Counter(
        job
        for _, body in calls
        for job in [job for cause in body.get("causes", ()) for job in cause["jobs"]] or [body["job"]["id"]]
    )


def test_lone_failures_go_at_once_but_a_second_apart():
    assert ids_by_time(calls_for(lone(0, 0, 0.5, 10))) == [(0, "j0"), (1, "j1"), (2, "j2"), (10, "j3")]


def test_an_end_that_is_handed_over_twice_is_told_once():
    assert ids_by_time(calls_for(lone(0) + lone(5))) == [(0, "j0")]


def test_retry_after_holds_every_message():
    calls = calls_for(lone(0, 5), lambda now, _: Reply() if now else LIMITED.but(retry_after=60))
    assert ids_by_time(calls) == [(0, "j0"), (60, "j1"), (61, "j0")]
    assert calls[0][1] == calls[2][1]


def test_a_rate_limit_without_a_time_pauses_the_whole_webhook_ever_longer():
    calls = calls_for(lone(*[0] * 8), lambda now, _: LIMITED if now < 150 else Reply())
    assert [time for time, _ in calls[:9]] == [0, 2, 6, 14, 30, 62, 122, 182, 183]


@pytest.mark.parametrize("refusal", [REFUSED, LIMITED, LIMITED.but(retry_after=5)])
def test_a_message_that_is_always_refused_blocks_no_other_and_is_given_up_after_a_day(refusal):
    calls = calls_for(lone(0, 0, 0, 5_000), lambda _, body: refusal if body["job"]["id"] == "j0" else Reply())
    others = {job: time for time, job in ids_by_time(calls) if job != "j0"}
    assert others["j1"] <= 5 and others["j2"] <= 10 and others["j3"] <= 5_060
    assert 86_400 <= calls[-1][0] <= 87_000 and len(calls) < 160
    assert min(later - earlier for (earlier, _), (later, _) in pairwise(calls)) >= 1


@pytest.mark.parametrize(("apart", "messages"), [(0.01, 2), (0.3, 3), (3, 5), (20, 15)])
def test_a_sets_200_failures_make_a_few_messages_that_name_each_once(apart, messages):
    jobs = [failed_job(f"j{n}", error=f"no row {n}" if n % 4 else "disk full") for n in range(200)]
    calls = calls_for([(n * apart, job) for n, job in enumerate(jobs)], finishes_at=199 * apart)
    assert len(calls) == messages and named_in(calls) == Counter(each.id for each in jobs)
    assert (calls[0][0], "causes" in calls[0][1]) == (0, False)
    assert {len(body["causes"]) for _, body in calls if "count" in body} == {2}
    assert calls[-1][0] <= 199 * apart + 4


def test_a_sum_counts_by_cause_and_keeps_its_first_job():
    jobs = [failed_job("a", error="disk full"), *(failed_job(f"b{n}", error=f"no row {n}") for n in range(3))]
    [(_, body)] = calls_for([(0, each) for each in jobs])
    assert body["text"].splitlines() == [
        "4 jobs of set s failed, in queue q of pool p.",
        "3 jobs, such as b0: Exited with 1 (app). no row 0",
        "1 job, such as a: Exited with 1 (app). disk full",
    ]
    assert (body["count"], body["deliveryId"], body["job"]) == (4, "to-a", body_of(end_of(jobs[0]))["job"])
    assert body["causes"][0] == {
        "count": 3, "description": "Exited with 1 (app). no row 0", "category": "app", "exitCode": 1,
        "jobs": ["b0", "b1", "b2"],
    }  # fmt: skip


def test_a_few_ends_of_a_set_are_told_one_by_one():
    calls = calls_for([(0, failed_job(each)) for each in "abc"])
    assert [body for _, body in calls] == [body_of(end_of(failed_job(each))) for each in "abc"]


def test_a_set_that_goes_on_holds_a_failure_only_so_long():
    assert ids_by_time(calls_for([(0, failed_job("a")), (1, failed_job("b"))])) == [(0, "a"), (15, "b")]


def test_cancelled_jobs_are_summed_by_reason_and_hold_back_no_failure():
    reasons = ["held"] * 3 + ["dependency_failed"] * 2
    arrivals = [(0, stopped_job(f"c{n}", reason)) for n, reason in enumerate(reasons)]
    (_, cancelled), failed = calls_for([*arrivals, (5, failed_job("a"))])
    assert cancelled["text"].splitlines() == [
        "5 jobs of set s were cancelled, in queue q of pool p.",
        "3 jobs, such as c0: Cancelled (held). It was stopped.",
        "2 jobs, such as c3: Cancelled. It was stopped.",
    ]
    assert (failed[0], failed[1]["job"]["state"]) == (5, State.FAILED)


def test_a_sum_is_split_before_it_grows_large():
    jobs = [failed_job(f"{'é' * 90}{n}", error="&" * (n + 300)) for n in range(300)]
    calls = calls_for([(0, each) for each in jobs])
    assert named_in(calls) == Counter(each.id for each in jobs) and 1 < len(calls) < 10
    assert all(json_bytes(body) < 80_000 and len(body["text"]) < 20_000 for _, body in calls)


def test_a_backlog_is_full_before_it_outgrows_a_payload():
    backlog, number = WebhookBacklog(BacklogState(webhook="w"), 0), 0
    while not backlog.is_full:
        backlog.handle_end(end_of(failed_job(f"j{number}", f"s{number}", "x" * 2_000)), 0)
        number += 1
    assert number > 100 and json_bytes(backlog.state) < 1.1 * BATCH_BYTES


def test_a_flush_lets_held_ends_go_but_keeps_a_pause():
    backlog = WebhookBacklog(BacklogState(webhook="w"), 0)
    backlog.handle_end(end_of(failed_job("a")), 0)
    backlog.step(0)
    backlog.handle_reply(LIMITED.but(retry_after=5), 0)
    assert not backlog.has_first_try_by(100)
    backlog.handle_end(end_of(failed_job("b")), 1)
    backlog.handle_flush(1)
    assert (backlog.step(1), backlog.has_first_try_by(4), backlog.has_first_try_by(5)) == (
        WaitUntil(5),
        False,
        True,
    )
    assert backlog.step(5) == Send(end_of(failed_job("b")))
