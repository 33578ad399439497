"""The real submitit and dask-jobqueue, over the commands that `mulligan slurm` writes."""

import operator
import os
import time

import pytest
import submitit
from dask_jobqueue import SLURMCluster
from distributed import Client

from mulligan.client import BlockingClient
from support.waiting import until


@pytest.fixture
def executor(here):
    executor = submitit.AutoExecutor(folder=here / "jobs")
    executor.update_parameters(timeout_min=5, mem_gb=1, slurm_partition="long")
    assert executor.cluster == "slurm"
    return executor


def state_of(job):
    return job.watcher.get_state(job.job_id, mode="force")


def test_submitit_runs_a_function_and_an_array_and_returns_an_exception(executor):
    one, failing = executor.submit(operator.add, 5, 7), executor.submit(operator.truediv, 1, 0)
    executor.update_parameters(slurm_array_parallelism=2)
    array = executor.map_array(operator.mul, [1, 2, 3], [10, 10, 10])
    assert (one.result(), [each.result() for each in array]) == (12, [10, 20, 30])
    with pytest.raises(submitit.core.utils.FailedJobError, match="ZeroDivisionError"):
        failing.result()
    assert "Job completed successfully" in array[2].stdout()
    until(lambda: list(map(state_of, (one, failing, *array))) == ["COMPLETED", "FAILED", *["COMPLETED"] * 3])


def test_submitit_cancels(executor):
    job = executor.submit(time.sleep, 600)
    until(lambda: state_of(job) == "RUNNING")
    job.cancel()
    until(lambda: state_of(job) == "CANCELLED")
    assert job.done()


def test_submitit_never_sees_an_oom_that_a_retry_mends(executor, stack):
    def hog():
        ballast = b"x" * (150 << 20)
        time.sleep(0.7)
        return len(ballast) >> 20, os.environ["SLURM_MEM_PER_NODE"]

    slow = (
        "{kind: RetryPolicy, name: slow, extends: default, growInPlace: false, backoff: {initialDelay: 5s}}"
    )
    stack("apply", "-f", stack.file(slow, "{kind: Queue, name: patient, retryPolicies: [slow]}"))
    executor.update_parameters(slurm_mem="128MB", slurm_account="patient")
    job, states = executor.submit(hog), set()
    until(lambda: states.add(state_of(job)) or job.done())
    assert job.result() == (150, "256")
    assert states <= {"PENDING", "RUNNING", "COMPLETED"}
    assert [each.category for each in BlockingClient.connect().wait(job.job_id).attempts] == ["oom", None]


def test_submitit_checkpoints_and_requeues_itself_before_its_time_limit(executor):
    class Resumable:
        def __call__(self, is_resumed):
            return is_resumed or time.sleep(600)

        def checkpoint(self, _):
            return submitit.helpers.DelayedSubmission(self, True)

    executor.update_parameters(timeout_min=1)
    job = executor.submit(Resumable(), False)
    assert job.result() is True
    attempts = BlockingClient.connect().wait(job.job_id).attempts
    assert [each.subcategory for each in attempts] == ["requeued", None]


def test_dask_scales_up_computes_and_scales_down(here):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"cores": 1, "memory": "1GB", "queue": "long", "account": "lab", "log_directory": "logs"}
    worker = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with SLURMCluster(**options, scheduler_options=loopback, worker_extra_args=worker) as cluster:
        cluster.scale(jobs=2)
        with Client(cluster) as client:
            client.wait_for_workers(2, timeout=120)
            assert client.submit(sum, client.map(abs, range(-10, 0))).result() == 55
            ids = list(client.run(lambda: os.environ["SLURM_JOB_ID"]).values())
    records = BlockingClient.connect().wait_many(ids)
    assert [(each.name, each.queue) for each in records] == [("dask-worker", "lab")] * 2
    assert all(
        each.state != "Failed" and (here / f"logs/dask-worker-{each.id}.err").exists() for each in records
    )
