from mulligan.client import Attempt, Job, JobRecord
from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.attempt.pack import PackedRun
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.model import moment
from mulligan.engine.reports.accounts import Ledger
from mulligan.engine.reports.usage import usage_of
from mulligan.engine.retry.failure import Ending
from support.specs import GI

HOUR = 3600
COMMON = {"id": "j", "name": "j", "queue": "q", "job_set_id": "s", "submitted_at": moment(0)}


def attempt(first_hour, last_hour, memory, **fields):
    times = {"started_at": moment(first_hour * HOUR), "finished_at": last_hour and moment(last_hour * HOUR)}
    return Attempt(number=1, node="a", memory_bytes=memory * GI, **times, **fields)


def account(record, job, since_hour=0):
    ledger = Ledger(since_hour * HOUR)
    ledger.add("q", usage_of(record, spec_of(job), 10 * HOUR))
    return {name: value for name, value in dict(ledger.total).items() if value and name != "name"}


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
        return PackedRun(
            node="a", memory=GI, outcome=Outcome(ending=Ending.EXITED, exit_code=exit_code, **times)
        )

    runs = run(0, 0), run(1, 1), run(2, 0)
    pack = PackRecord(**COMMON, state="Succeeded", attempts=(attempt(0, 3, 1),), first=0, count=3, runs=runs)
    assert account(pack, Job("x")) == {"jobs": 2, "cpu_hours_booked": 2, "memory_hours_booked": 2}
