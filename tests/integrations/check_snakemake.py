"""The real Snakemake, with its own suite for plugins."""

import re
import shlex
import signal
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
import snakemake.common.tests

from mulligan.client import BlockingClient, Job
from snakemake_executor_plugin_mulligan import ExecutorSettings
from snakemake_executor_plugin_mulligan.rule_jobs import _in_folder
from support.program import hog
from support.waiting import is_alive, pid_in

SNAKEMAKE = "snakemake --executor mulligan --jobs 8"
# A Snakefile's shell line, within which it stands in double quotes.
HOG = shlex.join(hog(260)).replace('"', '\\"')


@pytest.mark.usefixtures("here")
class TestSnakemakesOwnSuite(snakemake.common.tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "mulligan"

    def get_executor_settings(self):
        return ExecutorSettings()


def write(snakefile):
    Path("Snakefile").write_text(dedent(snakefile))


def jobs_of(said):
    client = BlockingClient.connect()
    listed = client.list_jobs(job_set_id=re.search(r"--set (snakemake-\w+)", said)[1])
    return {each.name: client.get(each.id) for each in listed}


def test_a_rule_is_a_job_with_its_resources_and_the_submitters_variables(sh, stack):
    write("""
        envvars: "DECLARED_TOKEN"
        rule train:
            output: "seen"
            threads: 3
            resources: mem_mb=100, runtime=7, gpu=1
            shell: "echo $PLAIN $DECLARED_TOKEN ${{OTHER_TOKEN:-withheld}} $CUDA_VISIBLE_DEVICES > {output}"
    """)
    variables = "PLAIN=a DECLARED_TOKEN=b1234 OTHER_TOKEN=c1234"
    flags = "--mulligan-queue lab --mulligan-retry-policy elastic --mulligan-start-window 20m"
    said = sh(f"{variables} {SNAKEMAKE} {flags}").stderr
    assert Path("seen").read_text() == "a b1234 c1234 0\n" and "OTHER_TOKEN" not in said
    [(name, job)] = jobs_of(said).items()
    [attempt] = job.attempts
    assert (name, job.queue, attempt.time_limit_seconds) == ("train", "lab", 420)
    assert attempt.start_window_seconds == 1200
    assert attempt.memory_bytes == 100_000_000 + (128 << 20) < attempt.memory_limit_bytes
    assert stack.json("show", job.id)["cpu"] == 3
    assert "train" in stack("stats", "--queue", "lab").stdout


def test_a_retried_job_is_one_job_whatever_its_killed_attempt_left(sh, stack):
    stack("apply", "-f", stack.file("{kind: RetryPolicy, name: hard, extends: default, growInPlace: false}"))
    write(f"""
        rule all:
            input: "file", "folder", "piped"
        rule half:
            output: "file", directory("folder")
            resources: mem_mb=20
            shell: "mkdir folder; echo half >> file; {HOG}; echo whole >> file"
        rule source:
            output: pipe("fifo")
            resources: mem_mb=10
            shell: "echo through > {{output}}"
        rule sink:
            input: "fifo"
            output: "piped"
            resources: mem_mb=10
            shell: "cat {{input}} >> {{output}}; {HOG}"
    """)
    said = sh(f"{SNAKEMAKE} --mulligan-retry-policy hard").stderr
    assert (Path("file").read_text(), Path("piped").read_text()) == ("half\nwhole\n", "through\n")
    jobs = jobs_of(said)
    assert {name: (job.attempts[0].category, job.state) for name, job in jobs.items()} == dict.fromkeys(
        ("half", "sink+source"), ("oom", "Succeeded")
    )
    assert "killed at its memory limit" in said and "Error in" not in said
    assert "Nothing to be done" in sh(SNAKEMAKE).stderr


def test_a_file_that_is_updated_in_place_is_left_to_snakemakes_own_retry(sh):
    Path("ledger").write_text("old\n")
    write(f"""
        rule add:
            output: update("ledger")
            resources: mem_mb=lambda wildcards, attempt: 20 if attempt == 1 else 400
            shell: "echo new >> ledger; {HOG}"
    """)
    sh(f"{SNAKEMAKE} --force --retries 1")
    assert Path("ledger").read_text() == "old\nnew\n"


def test_a_failure_shows_its_own_cause_and_log(sh):
    write("""
        rule all:
            input: "a", "b", "c", "d"
        rule loud:
            output: "a"
            shell: "echo some progress; echo no such genome >&2; exit 3"
        rule logged:
            output: "b"
            log: "b.log"
            shell: "python -c 'import absent' 2> {log}"
        rule inline:
            output: "c"
            run:
                raise KeyError("sample")
        rule wide:
            output: "d"
            threads: 64
            shell: "touch d"
    """)
    said = sh(f"{SNAKEMAKE} --keep-going", status=1).stderr
    errors = {name: job.attempts[0].error for name, job in jobs_of(said).items() if job.attempts}
    assert jobs_of(said)["loud"].attempts[0].exit_code == 3
    assert errors["loud"] == "no such genome"
    assert errors["logged"] == "ModuleNotFoundError: No module named 'absent'"
    assert re.fullmatch("KeyError in file .* 'sample'", errors["inline"])
    assert all(each in said for each in (*errors.values(), "| some progress", "needs 64 cpu", "--cores"))


def test_ctrl_c_cancels_the_jobs_and_waits_for_them(here):
    write("""
        rule slow:
            output: "never"
            shell: "echo $$ > pid; exec sleep 600"
    """)
    with subprocess.Popen(SNAKEMAKE.split(), stderr=subprocess.PIPE, text=True) as run:
        pid = pid_in(here / "pid")
        run.send_signal(signal.SIGINT)
        said = run.communicate()[1]
    assert run.returncode and not is_alive(pid)
    assert jobs_of(said)["slow"].state == "Cancelled"


def test_what_is_missing_or_wrong_is_named(sh, here):
    write("rule one:\n  output: 'a'\n  shell: 'touch a'")
    for command, cause in {
        f"MULLIGAN_HOME={here}/none {SNAKEMAKE}": "Start one with `mulligan up",
        f"{SNAKEMAKE} --mulligan-queue absent": "--mulligan-queue: there is no queue 'absent'",
        f"{SNAKEMAKE} --mulligan-wrapper-memory lots": "--mulligan-wrapper-memory: ",
        f"{SNAKEMAKE} --immediate-submit --notemp": "Mulligan: --immediate-submit: ",
    }.items():
        said = sh(command, status=1).stderr
        assert cause in said and "Traceback" not in said


def test_a_job_that_never_sees_its_input_is_tried_again(sh, stack, here):
    Path("a").write_text("data")
    # The job's Python stands in for a node that does not show the file.
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import os\n"
        "if os.environ.get('MULLIGAN_ATTEMPT') == '1':\n"
        "    os.path.exists = lambda path, exists=os.path.exists: path != 'a' and exists(path)\n"
    )
    write("rule copy:\n  input: 'a'\n  output: 'b'\n  shell: 'cp a b'")
    said = sh(f"PYTHONPATH={here}/site {SNAKEMAKE} --latency-wait 1").stderr
    first, second = jobs_of(said)["copy"].attempts
    assert (first.subcategory, first.error) == (
        "missing-input",
        "Missing files after a --latency-wait of 1 s: a",
    )
    assert Path("b").read_text() == "data" and second.exit_code == 0 and "did not see its input" in said


def test_a_job_whose_nodes_all_lack_the_pipelines_folder_fails(here):
    client = BlockingClient.connect()
    record = client.wait(client.submit(Job(_in_folder(here / "unmounted", "true"))))
    assert (record.state, [each.subcategory for each in record.attempts]) == ("Failed", ["missing-input"] * 6)


def test_a_rule_can_call_a_function_that_the_submitter_exports(sh, here):
    write("""
        rule load:
            output: "said"
            shell: "module load aligner > {output}"
    """)
    sh(
        """bash -c 'module() { echo "loaded $2"; }; export -f module; snakemake --executor mulligan --jobs 1'"""
    )
    assert (here / "said").read_text() == "loaded aligner\n"
