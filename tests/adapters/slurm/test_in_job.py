import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mulligan.adapters.slurm.in_job.channel import Channel, Kind
from mulligan.adapters.slurm.in_job.file_patterns import file_name, is_truncated
from mulligan.adapters.slurm.in_job.script_variables import script_environment
from mulligan.adapters.slurm.in_job.srun_flags import read_srun
from mulligan.adapters.slurm.in_job.step_plan import JobNodes, StepPlan
from mulligan.adapters.slurm.in_job.step_settings import SETTINGS_VARIABLE
from mulligan.adapters.slurm.job_ids import among, our_id, own_number, slurm_id
from mulligan.engine.errors import InputError
from mulligan.engine.spec.thread_counts import narrowed_to, without_defaults_for

ATTEMPT = {
    SETTINGS_VARIABLE: "{}",
    "MULLIGAN_JOB_ID": "31000000.7",
    "MULLIGAN_INDEX": "7",
    "MULLIGAN_RANK": "0",
    "MULLIGAN_RESTARTS": "2",
    "MULLIGAN_MEMORY_BYTES": str(8 << 30),
    "SLURM_JOB_USER": "me",
    "SLURM_JOB_NAME": "fit",
    "SLURM_JOB_CPUS_PER_NODE": "4",
    "SLURM_MEM_PER_CPU": "512",
}
ENV = script_environment(ATTEMPT, {"interpreter": ["sh"]}, ["a"])


def test_memory_is_what_this_attempt_was_granted():
    assert [ENV[f"SLURM_{each}"] for each in ("MEM_PER_NODE", "MEM_PER_CPU", "RESTART_COUNT")] == [
        "8192",
        "2048",
        "2",
    ]


def test_each_id_of_an_arrays_job_leads_back_to_it():
    assert (
        among(ENV["SLURM_JOB_ID"], ["31000000.6", "31000000.7"])
        == our_id(slurm_id("31000000.7"))
        == "31000000.7"
    )


def test_the_arrays_of_a_day_have_numbers_of_31_bits_that_are_far_apart():
    firsts = sorted(int(own_number(f"{31_000_000 + second}.0")) for second in range(86_400))
    assert firsts[-1] < 2**31 and min(map(int.__sub__, firsts[1:], firsts)) > 10_000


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


def test_a_step_gets_threads_for_its_own_cpus_unless_the_script_chose_a_count():
    own = json.dumps(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "4"))
    env = {
        "MULLIGAN_THREADS": "4",
        "OMP_NUM_THREADS": "4",
        "MKL_NUM_THREADS": "3",
        "MULLIGAN_OWN_SETTINGS": own,
    }
    narrowed = env | narrowed_to("1", env)
    assert (narrowed["OMP_NUM_THREADS"], narrowed["MKL_NUM_THREADS"]) == ("1", "3")


@pytest.mark.parametrize(
    ("script", "left"),
    [
        (". ./sets-one-thread", {"OMP_NUM_THREADS": "4"}),
        ('echo "OMP_NUM_THREADS=$OMP_NUM_THREADS"', {"OMP_NUM_THREADS": "4"}),
        ("export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}", {}),
    ],
)
def test_no_default_count_of_threads_outweighs_a_scripts_own(script, left):
    own = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "4")
    env = without_defaults_for(script, own | {"MULLIGAN_OWN_SETTINGS": json.dumps(own)})
    assert env == left | {"MULLIGAN_OWN_SETTINGS": json.dumps(left)}


def plan_of(words, **env):
    job = {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_CPUS_PER_NODE": "4(x2)",
        "SLURM_TASKS_PER_NODE": "2(x2)",
        "SLURM_GPUS_ON_NODE": "2",
        **env,
    }
    return StepPlan(JobNodes.of(["a", "b"], job), read_srun([*words.split(), "true"], {})[0], job)


def test_steps_take_gpus_that_no_other_holds_and_then_wait():
    plan, held = plan_of("-N1 -n1 --exact --gres=gpu:1"), []
    for _ in range(4):
        held += plan.place(held)
    assert [(each["node"], each["gpus"]) for each in held] == [(0, [0]), (0, [1]), (1, [0]), (1, [1])]
    assert plan.place(held) is None
    with pytest.raises(InputError, match="gres"):
        plan_of("--gpus-per-node=3")


@pytest.mark.parametrize("keys", [(b"key", b"key"), (b"key", b"other")])
def test_only_holders_of_the_jobs_key_are_heard(keys):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        answering = threads.submit(lambda: Channel(listener.accept()[0], keys[0], is_caller=False).receive())
        calling = threads.submit(
            lambda: Channel.to(*listener.getsockname(), keys[1]).send(Kind.STDIN, 3, b"in")
        )
        if keys[0] == keys[1]:
            assert answering.result() == (Kind.STDIN, 3, b"in")
        else:
            assert all(isinstance(each.exception(), ConnectionError) for each in (answering, calling))


def test_scontrol_outlives_the_stop_that_its_requeue_causes(tmp_path):
    """The supervisor may signal the whole job the moment that the file appears."""
    program = """
import os, pathlib, signal
from mulligan.adapters.slurm.in_job import scontrol
touch = pathlib.Path.touch
pathlib.Path.touch = lambda path: (touch(path), os.kill(os.getpid(), signal.SIGTERM))
scontrol.answer_locally(["requeue", "7"])
"""
    (out := tmp_path / "out").mkdir()
    (out / "allocation.json").write_text(json.dumps({"env": {"SLURM_JOB_ID": "7", "MULLIGAN_JOB_ID": "7"}}))
    env = os.environ | {"MULLIGAN_RESULT_FILE": str(out / "result")}
    assert subprocess.run([sys.executable, "-c", program], env=env).returncode == 0
    assert (out / "requeue").exists()
