"""`Job`, and what a submission of jobs refuses."""

from datetime import timedelta
from pathlib import Path

import pytest

from mulligan.client import InputError, Job
from mulligan.client.internal.submit.signing import signed_submissions
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.spec.job import JobSpec
from support.specs import load


def test_a_job_in_python_is_the_job_of_the_same_file():
    job = Job(
        [Path("/bin/x"), "007"],
        cpu=0.5,
        memory=1 << 30,
        resources={"seats": 2},
        time_limit=timedelta(hours=2),
        env={"A": "1"},
        fail_fast=True,
        priority=-1,
    )
    [(written, _)] = load(
        "jobs: [{command: [/bin/x, 007], resources: {cpu: 500m, memory: 1Gi, seats: 2}, timeLimit: 2h, env: {A: 1}, failFast: true, priority: -1}]"
    ).jobs
    assert spec_of(job) == written
    assert spec_of(Job("x", backoff={"initial_delay": 5, "maxDelay": "1m"})).backoff.max_delay == 60
    assert set(JobSpec.model_fields) - {
        "pod",
        "caller_dir",
        "named_dir",
        "store",
        "inputs_digest",
        "indices",
        "states_cpu",
        "states_memory",
        "states_name",
        "stdin_digest",
        *("producers", "feeds", "fingerprint", "cache_follows", "sent_from", "has_new_inputs", "set_terms"),
        "keeps_stdout",
        "sealed",
        "needs_stack_disk",
        "inherits_limits",
        "inherited",
    } | {"pod_spec"} <= set(vars(job))


@pytest.mark.parametrize(
    ("jobs", "said"),
    [
        (
            "[{name: a, after: [b]}, {name: b, after: c}, {name: c, after: [a]}]",
            "cycle: a after b after c after a",
        ),
        ("[{name: a, after: [a]}]", "cycle: a after a"),
        ("[{name: train}, {name: b, after: [trian]}]", "Did you mean 'train'"),
        ("[{name: a, schedule: '@daily'}, {name: b, after: [a]}]", "never ends"),
        ("[{name: a, schedule: '@daily'}, {name: a, schedule: '@hourly'}]", "two schedules"),
        ("[{name: a, schedule: 'CRON_TZ=Mars/Olympus @daily'}]", "unknown time zone"),
        ("[" + "{name: a}, " * 1001 + "{name: b, after: [a]}]", "over 1000 jobs"),
    ],
    ids=lambda each: each[:30],
)
def test_jobs_that_could_never_run_as_written_are_refused(jobs, said):
    with pytest.raises(InputError, match=f"^test.yaml:1: .*{said}"):
        signed_submissions("p", load("jobs: " + jobs.replace("{", "{command: x, ")).jobs)
