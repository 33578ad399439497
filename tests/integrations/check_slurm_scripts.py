"""Batch scripts, and Slurm's commands as people and Nextflow type them."""

import getpass
import re
import shlex
from itertools import accumulate
from pathlib import Path
from textwrap import dedent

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
    assert sh("cat appends.out appends.step").stdout == "out 1\nerror 1\nout 2\nerror 2\nstep 1\nstep 2\n"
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
    rows = sh(f"sacct -n --parsable2 -o JobID,State,ExitCode -j {array.id}").stdout.split()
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


def test_srun_outlasts_a_login_shell_keeps_to_the_jobs_tasks_and_is_never_skipped(sh):
    write("steps", """
        #!/bin/bash -l
        #SBATCH -n 2
        for step in 1 2 3 4; do
          srun --exclusive -n1 sh -c 'echo in; until [ $(grep -c in order) -ge 2 ]; do sleep 0.1; done; echo out' >> order &
        done
        wait
        LAUNCH=srun; $LAUNCH true
        touch went-on
    """)  # fmt: skip
    [attempt] = wait(sh("sbatch --parsable steps").stdout).attempts
    inside = list(accumulate(1 if word == "in" else -1 for word in Path("order").read_text().split()))
    assert (len(inside), max(inside)) == (8, 2)
    assert attempt.error.startswith("srun: error: --ntasks=2") and not Path("went-on").exists()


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
    assert sh(f"sacct -o JobID,State --parsable2 -j {job}").stdout == f"JobID|State\n{job}|PENDING\n"
    sh(f"scancel {job}")
    record = wait(job)
    assert (record.state, record.attempts[0].start_window_seconds) == ("Cancelled", 1200)


def test_any_other_flag_is_refused_by_name(sh):
    for command, named in {
        "sbatch --nodes=2 --wrap true": "--nodes",
        "sbatch --hold --wrap true": "--hold",
        "sbatch --colour --wrap true": "--colour",
        "squeue --iterate=5": "--iterate",
        "squeue -o %Z": "%Z",
        "sacct --starttime today": "--starttime",
        "scancel --signal USR1 1": "--signal",
        "scontrol show job 1": "show job",
        "srun --pty bash": "--pty",
    }.items():
        done = sh(command, status=1)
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


def test_with_requeue_nextflows_exit_file_tells_of_a_failure_that_is_being_retried(sh, stack, here):
    policy = (
        "{kind: RetryPolicy, name: again, retryLimit: 1, defaultAction: Retry, backoff: {initialDelay: 1h}}"
    )
    stack("apply", "-f", stack.file(policy, "{kind: Queue, name: again, retryPolicies: [again]}"))
    nextflow_task(here, "exit 75", "--requeue -A again")
    stack.until_state(job := submit_as_nextflow(sh), "Backoff")
    assert (here / ".exitcode").read_text() == "75"
    sh(f"scancel {job}")
