from mulligan.client import Attempt, Job, JobRecord
from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.attempt.pack import PackedRun
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.learning.savings import SavingsInHours
from mulligan.engine.model import moment
from mulligan.engine.reports.accounts import Ledger
from mulligan.engine.reports.usage import JobUsage, usage_of
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.spec.categories import ErrorCategories
from support.specs import GI

HOUR = 3600
COMMON = {"id": "j", "name": "j", "queue": "q", "job_set_id": "s", "submitted_at": moment(0)}


def attempt(first_hour, last_hour, memory, **fields):
    times = {"started_at": moment(first_hour * HOUR), "finished_at": last_hour and moment(last_hour * HOUR)}
    return Attempt(number=1, node="a", memory_bytes=memory * GI, **times, **fields)


def totals(record, job, since_hour=0):
    ledger = Ledger(since_hour * HOUR)
    ledger.add("q", usage_of(record, spec_of(job), 10 * HOUR))
    return ledger.total


def account(record, job, since_hour=0):
    left_out = {"name", *SavingsInHours.model_fields}
    return {name: value for name, value in totals(record, job, since_hour) if value and name not in left_out}


def test_a_gang_that_a_retry_rescued():
    attempts = (
        attempt(0, 1, 4, category="internal", subcategory="lease-returned"),
        attempt(1, 2, 4, category="oom", peak_memory_bytes=4 * GI, cpu_seconds=HOUR),
        attempt(2, 5, 8, peak_memory_bytes=5 * GI, cpu_seconds=9 * HOUR),
    )
    record = JobRecord(**COMMON, state="Succeeded", attempts=attempts)
    assert account(record, Job("x", cpu=3, gpu=1, replicas=2)) == {
        "jobs": 1, "cpu_hours_booked": 24, "cpu_hours_used": 10, "gpu_hours_booked": 8,
        "memory_hours_booked": 56, "memory_hours_used": 38,
        "cpu_hours_wasted": 6, "gpu_hours_wasted": 2, "memory_hours_wasted": 8,
        "jobs_rescued": 1, "cpu_hours_rescued": 18, "gpu_hours_rescued": 6, "memory_hours_rescued": 48,
    }  # fmt: skip


def test_a_running_job_counts_until_now_and_only_within_the_period():
    record = JobRecord(**COMMON, state="Running", attempts=(attempt(2, None, 8, booked_memory_bytes=GI),))
    assert account(record, Job("x"), since_hour=7) == {
        "jobs": 1,
        "cpu_hours_booked": 3,
        "memory_hours_booked": 3,
    }


def test_a_pack_leaves_an_index_that_failed_to_count_itself():
    def run(hour, exit_code):
        times = {"started_at": moment(hour * HOUR), "finished_at": moment((hour + 1) * HOUR)}
        failure = categorize(Ending.EXITED, exit_code, "", ErrorCategories()) if exit_code else None
        outcome = Outcome(ending=Ending.EXITED, exit_code=exit_code, failure=failure, **times)
        return PackedRun(node="a", memory=GI, outcome=outcome)

    runs = run(0, 0), run(1, 1), run(2, 0)
    pack = PackRecord(**COMMON, state="Succeeded", attempts=(attempt(0, 3, 1),), first=0, count=3, runs=runs)
    assert account(pack, Job("x")) == {"jobs": 2, "cpu_hours_booked": 2, "memory_hours_booked": 2}


def savings(record, job):
    return {
        name: value for name, value in totals(record, job) if value and name in SavingsInHours.model_fields
    }


def test_what_was_saved_is_net_of_what_was_booked_above_the_request():
    attempts = (
        attempt(
            0, 1, 4, category="oom", peak_memory_bytes=4 * GI, cpu_seconds=HOUR, time_limit_seconds=9 * HOUR
        ),
        attempt(1, 4, 8, peak_memory_bytes=5 * GI, cpu_seconds=8 * HOUR, time_limit_seconds=9 * HOUR),
    )
    assert savings(JobRecord(**COMMON, state="Succeeded", attempts=attempts), Job("x", cpu=2, memory="4Gi")) == {
        "memory_hours_requested": 16, "memory_hours_saved": -12, "memory_hours_over_request": 12,
        "cpu_hours_requested": 8, "cpu_hours_unused": 1,
        "time_limit_hours_requested": 9, "time_limit_hours_unused": 6,
    }  # fmt: skip


def test_a_guess_that_was_too_small_saves_nothing_and_a_pod_has_no_unused_cpu():
    attempts = attempt(0, 1, 1, category="oom", peak_memory_bytes=GI), attempt(1, 3, 2, peak_memory_bytes=GI)
    assert savings(JobRecord(**COMMON, state="Succeeded", attempts=attempts), Job("x", memory="8Gi")) == {
        "memory_hours_requested": 16, "memory_hours_saved": 11, "memory_hours_over_request": 1,
    }  # fmt: skip


def test_a_memo_without_a_comparison_is_counted_apart():
    ledger = Ledger(0)
    ledger.add(
        "q", JobUsage.model_validate({"template": "t", "began": 0, "ended": 1, "booked": {"memory": HOUR}})
    )
    total = ledger.total
    assert (total.memory_hours_booked, total.memory_hours_saved, total.jobs_not_compared) == (1, 0, 1)


def test_work_up_to_a_checkpoint_that_the_next_attempt_found_is_not_wasted():
    def wasted(*later):
        attempts = attempt(0, 4, 1, category="oom", cpu_seconds=1), *later
        return totals(JobRecord(**COMMON, state="Succeeded", attempts=attempts), Job("x")).cpu_hours_wasted

    resumed = attempt(6, 7, 1, cpu_seconds=1, checkpoint_saved_at=moment(3 * HOUR))
    assert wasted(resumed) == 1
    assert wasted(resumed.but(checkpoint_saved_at=None)) == 4
    assert wasted(attempt(4, 6, 1, category="internal", subcategory=Ending.LOST), resumed) == 1 + 2
    began_anew = attempt(4, 6, 1, category="oom", cpu_seconds=1)
    assert wasted(began_anew, resumed.but(checkpoint_saved_at=moment(5 * HOUR))) == 4 + 1


def test_an_attempt_that_grew_counts_the_booking_that_its_node_measured():
    grown = attempt(0, 2, 1, memory_limit_bytes=16 * GI, peak_memory_bytes=8 * GI, mean_booking_bytes=3 * GI)
    total = totals(JobRecord(**COMMON, state="Succeeded", attempts=[grown]), Job("x", memory="1Gi"))
    assert (total.memory_hours_booked, total.memory_hours_used, total.memory_hours_saved) == (6, 6, -4)
