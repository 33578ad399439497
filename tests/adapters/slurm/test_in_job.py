import os
import subprocess
import sys

import pytest

from mulligan.adapters.slurm.in_job.batch_step import script_environment
from mulligan.adapters.slurm.in_job.companion import seconds_until_signal
from mulligan.adapters.slurm.in_job.file_patterns import file_name, is_truncated
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE
from mulligan.adapters.slurm.job_ids import our_id, slurm_id
from mulligan.engine.spec.thread_counts import narrowed_to

ATTEMPT = {
    SETTINGS_VARIABLE: "{}",
    "MULLIGAN_JOB_ID": "31000000.7",
    "MULLIGAN_INDEX": "7",
    "MULLIGAN_NODE": "a",
    "MULLIGAN_RESTARTS": "2",
    "MULLIGAN_MEMORY_BYTES": str(8 << 30),
    "SLURM_JOB_USER": "me",
    "SLURM_JOB_NAME": "fit",
    "SLURM_CPUS_ON_NODE": "4",
    "SLURM_MEM_PER_CPU": "512",
}
ENV = script_environment(ATTEMPT, {"interpreter": ["sh"]})


def test_memory_is_what_this_attempt_was_granted():
    assert [ENV[f"SLURM_{each}"] for each in ("MEM_PER_NODE", "MEM_PER_CPU", "RESTART_COUNT")] == [
        "8192",
        "2048",
        "2",
    ]


def test_each_id_of_an_arrays_job_leads_back_to_it():
    assert our_id(ENV["SLURM_JOB_ID"]) == our_id(slurm_id("31000000.7")) == "31000000.7"


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("%x-%A_%3a.out", "fit-31000000_007.out"), ("%u/%N.%n.%t.%s", "me/a.0.0.batch"), ("100%%%q", "100%%q"), (r"\%j", "%j")],
)  # fmt: skip
def test_file_patterns(pattern, name):
    assert file_name(pattern, ENV) == name


@pytest.mark.parametrize(
    ("pattern", "is_emptied"),
    [("%j", True), ("%A_%3a", True), ("all", False), ("%A-%N", False), ("%b", False)],
)
def test_a_retry_spares_a_file_that_other_jobs_of_its_array_write(pattern, is_emptied):
    assert is_truncated(pattern, ENV | {"SLURM_ARRAY_TASK_COUNT": "20"}, appends=False) == is_emptied
    assert is_truncated(pattern, ENV | {"SLURM_ARRAY_TASK_COUNT": "1"}, appends=False)


def test_a_signal_leaves_time_to_set_a_handler():
    assert [seconds_until_signal(limit, 90) for limit in (600, 100, 20)] == [510, 30, 10]


def test_a_step_gets_threads_for_its_own_cpus_unless_the_script_chose_a_count():
    env = {"MULLIGAN_THREADS": "4", "OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "3"}
    assert narrowed_to("1", env) == {"OMP_NUM_THREADS": "1"} and not narrowed_to("1", {})


def test_scontrol_outlives_the_stop_that_its_requeue_causes(tmp_path):
    """The supervisor may signal the whole job the moment that the file appears."""
    program = """
import os, pathlib, signal
from mulligan.adapters.slurm.in_job import scontrol
touch = pathlib.Path.touch
pathlib.Path.touch = lambda path: (touch(path), os.kill(os.getpid(), signal.SIGTERM))
scontrol.main(["requeue", "7"])
"""
    env = os.environ | {"MULLIGAN_JOB_ID": our_id("7"), "MULLIGAN_RESULT_FILE": str(tmp_path / "result")}
    assert subprocess.run([sys.executable, "-c", program], env=env).returncode == 0
    assert (tmp_path / "requeue").exists()
