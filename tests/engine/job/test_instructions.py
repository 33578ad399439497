"""The instructions that a job gives for each event, with no shell."""

from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.attempt.node_calls import CallEnding, CallError, NodeCall
from mulligan.engine.job.dependencies import CheckPredecessors, NotifyFollowers, PredecessorEnded
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.instructions import Finish, Post, ReportToArray, StartAttempt, StopAttempt, Wait
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.pool.messages import Grant
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.spec.job import JobSpec

SUCCESS = Outcome(ending=Ending.EXITED, exit_code=0)


def job_of(replicas=1, **fields):
    return JobMachine("j", Envelope(spec=JobSpec(command="x", replicas=replicas), **fields), 0)


def until_idle(job, **options):
    given = [job.step(0, **options)]
    while not isinstance(given[-1], Wait | Finish):
        given.append(job.step(0, **options))
    return given


def kinds(instructions):
    return [each.update.kind if isinstance(each, Post) else type(each) for each in instructions]


def started(job, replicas=1):
    until_idle(job)
    placements = (Placement("a"),) * replicas
    job.handle(Grant(job="j", attempt=1, placements=placements, agents=("",) * replicas, first_address="", memory=1, config_version=0, node_lost_after=600), 0)  # fmt: skip
    assert not job.is_waiting
    start, wait = until_idle(job)
    assert (type(start), wait, job.is_waiting) == (StartAttempt, Wait(None), True)
    return start.requests


def test_a_job_that_ends_frees_its_place_and_then_tells_its_array_and_its_followers():
    job = job_of(array="a", followers=("next",))
    started(job)
    job.handle_outcome(0, SUCCESS, 1)
    assert kinds(until_idle(job)) == ["idle", ReportToArray, NotifyFollowers, Finish]


def test_one_failed_replica_stops_the_rest_once_and_the_failure_is_posted_when_all_have_ended():
    job = job_of(replicas=3)
    first, _, last = started(job, 3)
    job.handle_outcome(1, Outcome(ending=Ending.EXITED, exit_code=1, failure=Failure(category="c")), 1)
    assert until_idle(job) == [StopAttempt([first, last], Ending.ABANDONED), Wait(None)]
    job.handle_outcome(0, Outcome(ending=Ending.ABANDONED), 2)
    assert job.is_waiting
    job.handle_outcome(2, Outcome(ending=Ending.ABANDONED), 2)
    assert kinds(until_idle(job)) == ["failed", Wait]


def test_a_job_checks_its_predecessors_after_each_wait_and_asks_when_they_have_succeeded():
    job = job_of(predecessors=("before",))
    assert kinds(until_idle(job)) == [CheckPredecessors, Wait]
    job.handle_timeout()
    assert kinds(until_idle(job)) == [CheckPredecessors, Wait]
    job.handle_predecessor(PredecessorEnded(job="before", state="Succeeded"))
    assert kinds(until_idle(job)) == ["ask", Wait]


def test_with_a_long_history_a_job_asks_without_awaiting_its_grant_and_continues_as_new():
    assert until_idle(job_of())[0].awaits_grant
    post, last = until_idle(job_of(), history_is_long=True)
    assert (post.awaits_grant, last) == (False, Finish())


def test_an_attempt_is_returned_if_no_call_was_picked_up_and_lost_if_one_was():
    first = NodeCall.first(started(job_of())[0])
    assert first.after(CallEnding.NOT_PICKED_UP).ending is Ending.RETURNED
    repeat = first.after(CallEnding.TIMED_OUT)
    assert (repeat.request.is_repeat, first.time_limit + repeat.pick_up_within) == (True, 600)
    assert repeat.after(CallEnding.NOT_PICKED_UP).ending is Ending.LOST


def test_only_an_answer_of_still_running_proves_a_start_and_every_later_call_carries_it():
    first = NodeCall.first(started(job_of())[0])
    unproven = (first.after(CallEnding.TIMED_OUT), first.after(CallEnding.DETACHED), first.after_error())
    assert [each.request.was_running for each in unproven] == [False] * 3
    assert first.after(CallEnding.STILL_RUNNING).after_error().after(CallEnding.TIMED_OUT).request.was_running


def test_only_errors_in_a_row_give_an_attempt_up_and_a_repeat_that_is_unreadable_may_have_started():
    call, error = NodeCall.first(started(job_of())[0]), CallError("bad", is_unreadable=True)
    assert not call.reason_to_give_up(error).may_be_alive
    for _ in range(3):
        assert (call := call.after_error()).reason_to_give_up(error) is None
    assert call.after_error().reason_to_give_up(error).may_be_alive
    assert call.after_error().after(CallEnding.DETACHED).reason_to_give_up(error) is None
