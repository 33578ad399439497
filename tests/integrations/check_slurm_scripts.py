"""Batch scripts, and Slurm's commands as people and Nextflow type them."""

import getpass
import re
import shlex
import socket
from pathlib import Path
from textwrap import dedent

import pytest

from mulligan.client import BlockingClient
from support.program import HARD_LIMIT, hog, mulligan_in
from support.waiting import pid_in, until

HOG = shlex.join(hog(70))


def write(name, text):
    Path(name).write_text(dedent(text).lstrip())


def wait(job):
    return BlockingClient.connect().wait(job.strip())


def test_run_needs_no_stack_and_a_retry_starts_the_output_again(tmp_path):
    script = f"""\
        #!/bin/bash
        #SBATCH --job-name=grow --mem=50M --mail-type=END
        #SBATCH -o logs/%x.out
        echo $SLURM_MEM_PER_NODE ${{SLURM_RESTART_COUNT:-0}} $PWD
        {HOG} 2> /dev/null
    """
    with mulligan_in(tmp_path) as mulligan:
        (tmp_path / "job.sbatch").write_text(dedent(script))
        (tmp_path / "logs").mkdir()
        (tmp_path / "logs/grow.out").write_text("of an earlier job\n")
        said = mulligan("run", "-f", mulligan.file(HARD_LIMIT), "-f", "job.sbatch").stderr
        assert said.count("job.sbatch:2: --mail-type") == 1
    lines = [each for each in (tmp_path / "logs/grow.out").read_text().splitlines() if "Killed" not in each]
    assert lines == [f"100 1 {tmp_path}"]


def test_a_requeue_empties_the_files_of_a_script_and_its_steps_unless_they_append(sh):
    script = """
        #!/bin/bash
        #SBATCH --mem=64M -o {name}.out -e ./{name}.out {option}
        echo out $MULLIGAN_ATTEMPT; echo error $MULLIGAN_ATTEMPT >&2
        srun -o {name}.step echo step $MULLIGAN_ATTEMPT
        [ -n "$SLURM_RESTART_COUNT" ] || {{ scontrol requeue $SLURM_JOB_ID; exec sleep 600; }}
    """
    options, jobs = {"plain": "", "appends": "--open-mode=append"}, {}
    for name, option in options.items():
        write(name, script.format(name=name, option=option))
        jobs[name] = sh(f"sbatch --parsable {name}").stdout.strip()
    assert [wait(job).state for job in jobs.values()] == ["Succeeded"] * 2
    assert sh("cat plain.out plain.step").stdout == "out 2\nerror 2\nstep 2\n"
    kept = re.sub(".* DUE TO JOB REQUEUE .*", "requeued", sh("cat appends.out appends.step").stdout)
    assert kept == "out 1\nerror 1\nrequeued\nout 2\nerror 2\nstep 1\nstep 2\n"
    assert sh(f"mulligan logs {jobs['plain']} --attempt 1").stdout == "out 1\nerror 1\n"


def test_an_array_runs_under_its_own_interpreter_with_its_own_files(sh, here):
    (here / "sub").mkdir()
    write("job", """
        #!/usr/bin/env python
        #SBATCH --array=1,4-8:4%2 --chdir=sub -c 2 --mem-per-cpu=64 --gres=gpu:1
        #SBATCH -o %A_%2a.out -e %A_%2a.err -A lab -p long -C fast --export=KEPT,SET=b
        import os, sys
        names = "SLURM_ARRAY_TASK_ID SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE KEPT SET DROPPED".split()
        print(*map(os.environ.get, names))
        sys.exit("four" if os.environ["SLURM_ARRAY_TASK_ID"] == "4" else 0)
    """)  # fmt: skip
    submitted = sh("KEPT=a DROPPED=c mulligan submit job")
    array = wait(submitted.stdout)
    assert "warning" not in submitted.stderr and (array.queue, array.succeeded) == ("lab", 2)
    for index in (1, 4, 8):
        assert (here / f"sub/{array.id}_0{index}.out").read_text() == f"{index} 2 128 a b None\n"
    assert (here / f"sub/{array.id}_04.err").read_text() == "four\n"
    assert wait(f"{array.id}.4").attempts[0].error == "four"
    rows = sh(f"sacct -nX --parsable2 -o JobID,State,ExitCode -j {array.id}").stdout.split()
    assert rows == [f"{array.id}_{each}" for each in ("1|COMPLETED|0:0", "4|FAILED|1:0", "8|COMPLETED|0:0")]


def test_a_chain_of_dependencies_runs_in_order(sh):
    last = sh("""
        a=$(sbatch --parsable --wrap 'until [ -e go ]; do sleep 0.1; done; echo a >> order; exit 1')
        b=$(sbatch --parsable --dependency=afterok:$a --wrap 'echo b >> order')
        printf '#!/bin/sh\\necho "$1" >> order' > step
        sbatch --parsable -d afterany:$a:$b step 'c d'
        touch go
    """).stdout
    assert wait(last).state == "Succeeded" and Path("order").read_text() == "a\nc d\n"


def test_srun_outlasts_a_login_shell_and_gives_steps_gpus_of_their_own(sh):
    write("steps", """
        #!/bin/bash -l
        #SBATCH -n 2 --gres=gpu:2
        for step in 1 2; do
          srun --exclusive -n1 --gres=gpu:1 sh -c 'echo $CUDA_VISIBLE_DEVICES; until [ $(wc -l <gpus) = 2 ]; do sleep 0.1; done' >> gpus &
        done
        wait
        srun --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES >> gpus
    """)  # fmt: skip
    sh("sbatch --wait steps")
    assert sorted(Path("gpus").read_text().split()) == ["0", "0", "1", "1"]


def test_two_nodes_share_the_one_machine_that_there_is(sh):
    said = sh("sbatch --wait -N 2 -o out --wrap 'srun printenv SLURM_NODEID | sort; scontrol show hostnames'")
    assert "share" in said.stderr and Path("out").read_text().split() == [
        "0",
        "1",
        *[socket.gethostname()] * 2,
    ]


def test_an_index_can_be_cancelled_before_it_is_a_job(sh):
    gated = "until [ -e go ]; do sleep 0.1; done; echo $SLURM_ARRAY_TASK_ID >> ran"
    array = sh(f"sbatch --parsable --array=1-5%1 --wrap '{gated}'").stdout.strip()
    sh(f"scancel '{array}_[2-3]' {array}_5; touch go")
    assert (wait(array).cancelled, Path("ran").read_text()) == (3, "1\n4\n")
    assert sh(f"sacct -n -P -o State -j {array}_5").stdout == "CANCELLED\n"


def test_a_job_between_attempts_is_pending(sh, stack):
    policy = (
        "{kind: RetryPolicy, name: later, retryLimit: 1, defaultAction: Retry, backoff: {initialDelay: 1h}}"
    )
    stack("apply", "-f", stack.file(policy))
    sh("mulligan slurm own --retry-policy later --start-window 20m")
    job = sh("own/sbatch --parsable --wrap false").stdout.strip()
    stack.until_state(job, "Backoff")
    assert f"{job} PD\n" in sh("squeue -h -o '%i %t' -t all").stdout
    assert sh(f"sacct -X -o JobID,State --parsable2 -j {job}").stdout == f"JobID|State\n{job}|PENDING\n"
    sh(f"scancel {job}")
    record = wait(job)
    assert (record.state, record.attempts[0].start_window_seconds) == ("Cancelled", 1200)


def test_any_other_flag_is_refused_by_name(sh):
    for command, named in {
        "sbatch --hold --wrap true": "--hold",
        "sbatch --colour --wrap true": "--colour",
        "squeue --iterate=5": "--iterate",
        "squeue -o %W": "%W",
        "sacct --json": "--json",
        "scancel --signal USR1 1": "--signal",
        "scontrol hold 1": "hold",
        "sacctmgr add user x": "show",
        "salloc --no-shell": "--no-shell",
    }.items():
        done = sh(command, status=255 if "colour" in command else 1)
        assert "spell" not in done.stderr
        assert named in done.stderr and "Traceback" not in done.stderr and not done.stdout


def test_the_commands_replace_no_other_program(sh, here):
    (here / "squeue").write_text("the real one")
    assert "squeue is another program" in sh("mulligan slurm .", status=2).stderr
    assert [each.name for each in here.iterdir()] == ["squeue"]


def nextflow_task(folder, body, cluster_options=""):
    """The header that its executor writes, over a wrapper that records its exit code as Nextflow's does."""
    write(".command.run", f"""
        #!/bin/bash
        #SBATCH -J nf-ALIGN_(sample_1)
        #SBATCH -o {folder}/.command.log
        #SBATCH --no-requeue
        #SBATCH --signal B:USR2@30
        #SBATCH -c 2
        #SBATCH -t 01:00:00
        #SBATCH --mem 50M
        #SBATCH -p long
        #SBATCH {cluster_options}
        trap 'printf $? > {folder}/.exitcode' EXIT
        {body}
    """)  # fmt: skip


def submit_as_nextflow(sh):
    submitted = sh("sbatch .command.run")
    assert "--" not in submitted.stderr.replace("--export=ALL", "")
    return re.fullmatch(r"Submitted batch job (\d+)\n", submitted.stdout)[1]


def test_nextflows_command_lines(sh, here):
    def status(partition="long"):
        listed = sh(f"squeue --noheader -o '%i %t' -t all -p {partition} -u {getpass.getuser()}").stdout
        return dict(map(str.split, listed.splitlines())).get(job)

    nextflow_task(here, "echo $$ > pid; sleep 600")
    job = submit_as_nextflow(sh)
    assert status() in ("PD", "R") and status("other") is None
    pid_in(here / "pid")
    until(lambda: status() == "R")
    sh(f"scancel {job}")
    until(lambda: status() == "CA")


def test_nextflows_task_grows_in_place_and_has_one_attempt_so_its_exit_file_is_true(sh, stack, here):
    nextflow_task(here, HOG)
    [attempt] = wait(submit_as_nextflow(sh)).attempts
    assert attempt.grew_from_bytes and (here / ".exitcode").read_text() == "0"
    policy = "{kind: RetryPolicy, name: hard, extends: default, growInPlace: false}"
    stack("apply", "-f", stack.file(policy, "{kind: Queue, name: hard, retryPolicies: [hard]}"))
    nextflow_task(here, HOG, "--no-requeue -A hard")
    assert [each.category for each in wait(submit_as_nextflow(sh)).attempts] == ["oom"]


def ends_seen(job, exit_file):
    """Watches the file as Nextflow does, and returns each code that it ever held."""
    seen, client = set(), BlockingClient.connect()

    def look():
        has_ended = client.get(job).state.is_final
        seen.update(exit_file.read_text().split() if exit_file.exists() else ())
        return has_ended

    until(look)
    return seen


@pytest.fixture
def queues(stack):
    later = "backoff: {initialDelay: 3s}"
    stack("apply", "-f", stack.file(
        f"{{kind: RetryPolicy, name: doubling, extends: default, growInPlace: false, {later}}}",
        "{kind: RetryPolicy, name: once-more, extends: doubling, retryLimit: 1}",
        f"{{kind: RetryPolicy, name: again, retryLimit: 1, defaultAction: Retry, {later}}}",
        *(f"{{kind: Queue, name: {each}, retryPolicies: [{each}]}}" for each in ("doubling", "once-more", "again")),
    ))  # fmt: skip


@pytest.mark.parametrize(
    ("queue", "causes", "code"),
    [("doubling", ["oom", "oom", None], "0"), ("once-more", ["oom", "oom"], "137")],
)
def test_nextflow_sees_only_the_last_end_of_a_task_that_is_retried(sh, queues, here, queue, causes, code):
    nextflow_task(here, shlex.join(hog(130)), f"--requeue -A {queue}")
    assert ends_seen(job := submit_as_nextflow(sh), here / ".exitcode") == {code}
    assert [each.category for each in wait(job).attempts] == causes


def test_nextflow_never_hears_of_a_requeue_and_its_task_stays_running(sh, stack, here):
    nextflow_task(
        here, "trap 'exit 143' TERM USR2; [ $SLURM_RESTART_COUNT ] || { echo $$ > pid; sleep 600 & wait; }"
    )
    job = submit_as_nextflow(sh)
    pid_in(here / "pid")
    stack("drain", "a")
    try:
        stack.until_state(job, "Queued")
        assert sh(f"squeue -h -o %t -j {job}").stdout == "R\n"
    finally:
        stack("uncordon", "a")
    assert ends_seen(job, here / ".exitcode") == {"0"}


def test_nextflow_does_not_see_an_exit_code_that_a_policy_retries(sh, queues, here):
    nextflow_task(here, "[ $SLURM_RESTART_COUNT ] || exit 75", "--requeue -A again")
    assert ends_seen(job := submit_as_nextflow(sh), here / ".exitcode") == {"0"}
    assert [each.exit_code for each in wait(job).attempts] == [75, 0]


def cromwell_task(here, body):
    write("script", f"""
        #!/bin/bash
        ({body}); echo $? > {here}/rc.tmp
        mv {here}/rc.tmp {here}/rc
    """)  # fmt: skip


@pytest.mark.parametrize("how", ["--wrap '/bin/bash {}/script'", "{}/script"])
def test_cromwell_sees_only_the_last_end_and_the_commands_own_code(sh, queues, here, how):
    cromwell_task(here, f"{HOG} && exit 3")
    job = sh(f"sbatch --parsable -A doubling --mem=50M {how.format(here)}").stdout.strip()
    assert ends_seen(job, here / "rc") == {"3"} and len(wait(job).attempts) == 2


def test_a_wrapper_that_could_not_be_held_back_is_not_run_again_once_it_has_told_its_end(sh, queues, here):
    cromwell_task(here, "echo ran >> runs; exit 75")
    job = sh(f"sbatch --parsable -A again --wrap 'env bash {here}/script; exit 75'").stdout.strip()
    assert ends_seen(job, here / "rc") == {"75"}
    assert ([each.exit_code for each in wait(job).attempts], Path("runs").read_text()) == ([75, 75], "ran\n")
