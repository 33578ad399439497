"""`ps`, `shell` and `run --interactive` on one stack, with the installed program."""

import json
import os
import signal
import subprocess

import pytest

from mulligan.cli.handlers.interactive import as_interactive
from mulligan.client import BlockingClient, InputError
from support.program import HARD_LIMIT, PROGRAM, hog, mulligan_in
from support.terminal import behaves_as_a_terminal, on_terminal
from support.waiting import is_alive, pid_in, until

NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 16, "memory": "4Gi"}}
HELD = "touch began$MULLIGAN_RANK; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("stack"), SHELL="/bin/bash", HISTFILE=os.devnull) as program:
        (secret := program.folder / "secret").write_text("hunter2 two\n")
        file = program.file(NODE, HARD_LIMIT | {"name": "hard"})
        program.start("up", "-f", file, "--secret", f"db=file:{secret}", until_said="Ready")
        yield program


@pytest.fixture
def mulligan(stack, tmp_path, monkeypatch):
    """What is not under test goes through a client, which is quicker than starting the program."""
    for name in ("MULLIGAN_HOME", "TEMPORAL_CONFIG_FILE"):
        monkeypatch.setenv(name, stack.env[name])
    with mulligan_in(tmp_path, **stack.env) as program:
        program.client = BlockingClient.connect()
        program.submit = lambda jobs: program.client.submit_file(program.file(jobs))
        yield program
        (tmp_path / "go").touch()


@pytest.fixture(scope="module")
def slurm_commands(stack):
    stack("slurm", "bin")
    return stack.folder / "bin"


def held_job(mulligan, command=HELD, **fields):
    job = {"command": command, "workingDir": str(mulligan.folder), "resources": {"memory": "64Mi"}}
    [job] = mulligan.submit({"jobs": [job | fields]})
    until((mulligan.folder / "began0").exists)
    return job


def piped(mulligan, *words, **options):
    return subprocess.run([PROGRAM, *words], env=mulligan.env, capture_output=True, timeout=90, **options)


def terminal(mulligan, *words):
    return on_terminal([PROGRAM, *words], env=mulligan.env, cwd=mulligan.folder)


def finished(mulligan, job):
    return mulligan.client.wait(job, timeout=60).model_dump(mode="json")


def test_ps_lists_a_tree_without_secrets_or_escapes(mulligan):
    child = f"""export OWN_TOKEN=/$(echo abcd | tr a-d e-h); sh -c '{HELD}' "$PASSWORD" "$OWN_TOKEN" "$(printf '\\033[2J')"; true"""
    job = held_job(mulligan, child, secrets={"PASSWORD": "db"})
    parent, child, *_ = mulligan.json("ps", job)["processes"]
    assert child["parentPid"] == parent["pid"] and child["memoryBytes"] > 0
    assert child["command"].endswith("done *** *** \\x1b[2J")
    assert f"  {child['command']}\n" in mulligan("ps", job).stdout


def test_a_command_has_the_jobs_folder_variables_and_limits_and_its_own_streams_and_status(mulligan):
    look = 'echo "$WORD $PWD $(umask) $(ulimit -Sn)"; grep -v freezer /proc/self/cgroup'
    job = held_job(
        mulligan, f"({look}) >own; {HELD}", env={"WORD": "a b"}, umask="027", ulimits={"nofile": 321}
    )
    data = os.urandom(5 << 20)
    script = f'({look}; echo "$0") >/dev/stderr; cat; kill -USR1 $$'
    done = piped(mulligan, "shell", job, "--", "sh", "-c", script, "$(id) 'x'", input=data)
    assert done.stderr.decode() == (mulligan.folder / "own").read_text() + "$(id) 'x'\n"
    assert (done.stdout == data, done.returncode) == (True, 128 + signal.SIGUSR1)
    assert "nowhere: not found" in mulligan("shell", job, "--", "nowhere", status=127).stderr


def test_ctrl_c_passes_input_that_nothing_reads_and_a_killed_caller_hangs_up(mulligan):
    job = held_job(mulligan)
    script = "trap 'exit 7' INT; echo $$ >$0; while :; do sleep 0.05; done"
    with open("/dev/zero") as endless:  # noqa: PTH123
        interrupted, killed = (
            subprocess.Popen(
                [PROGRAM, "shell", job, "--", "sh", "-c", script, name], env=mulligan.env, stdin=endless
            )
            for name in ("interrupted", "killed")
        )
    pid_in(mulligan.folder / "interrupted")
    pid = pid_in(mulligan.folder / "killed")
    interrupted.send_signal(signal.SIGINT)
    killed.kill()
    assert (interrupted.wait(30), killed.wait()) == (7, -signal.SIGKILL)
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("enforcement", ["auto", "watchdog"])
def test_a_shell_is_a_terminal_and_ends_with_a_job_that_takes_no_notice_of_it(mulligan, enforcement):
    mulligan.env["MULLIGAN_ENFORCEMENT"] = enforcement
    run = mulligan.start("run", "--json", "--", "sh", "-c", f"echo $MULLIGAN_JOB_ID >id; {HELD}")
    until((mulligan.folder / "began0").exists)
    with terminal(mulligan, "shell", (mulligan.folder / "id").read_text().strip()) as shell:
        behaves_as_a_terminal(shell)
        shell.type("""(setsid env -i sh -c 'trap "" HUP TERM; echo $$ >daemon; exec sleep 1000' &)\n""")
        daemon = pid_in(mulligan.folder / "daemon")
        (mulligan.folder / "go").touch()
        assert shell.status() == 129 and "The job has ended" in shell.screen()
    assert run.wait(30) == 0 and not is_alive(daemon)
    [attempt] = json.loads(run.said()[run.said().index("{") :])["jobs"][0]["attempts"]
    assert attempt["message"] is None and (attempt["memoryEnforcement"] == "watchdog") >= (
        enforcement != "auto"
    )


def test_a_shell_counts_against_the_jobs_memory(mulligan):
    job = held_job(mulligan, retryPolicy="hard", failFast=True)
    assert "run out of memory" in mulligan("shell", job, "--", *hog(200), status=129).stderr
    assert finished(mulligan, job)["attempts"][0]["category"] == "oom"


def test_a_dead_supervisor_is_no_success(mulligan):
    job = held_job(mulligan, f"echo $PPID >supervisor; {HELD}", failFast=True)
    shell = mulligan.start("shell", job, "--", "sh", "-c", "echo in; sleep 1000", until_said="in")
    os.kill(pid_in(mulligan.folder / "supervisor"), signal.SIGKILL)
    assert shell.wait(30) == 3 and "not known how the command ended" in shell.said()


def test_a_rank_of_a_gang_and_an_index_of_a_pack_are_entered(mulligan):
    base = {"command": HELD, "workingDir": str(mulligan.folder), "resources": {"memory": "64Mi"}}
    kinds = [{"replicas": 2}, {"array": 2, "pack": 2, "command": f"touch packed; {HELD}"}]
    gang, array = mulligan.submit({"jobs": [base | each for each in kinds]})
    until(lambda: (mulligan.folder / "began1").exists() and (mulligan.folder / "packed").exists())
    assert mulligan("shell", gang, "--rank", "1", "--", "printenv", "MULLIGAN_RANK").stdout == "1\n"
    # This command ends its job, and still has its own status.
    assert mulligan("shell", f"{array}.0", "--", "sh", "-c", "echo $MULLIGAN_INDEX; touch go").stdout == "0\n"


def test_an_interactive_job_is_a_terminal_and_has_the_status_of_its_shell(mulligan):
    with terminal(mulligan, "run", "--interactive") as shell:
        job = shell.ask("echo job=$MULLIGAN_JOB_ID.", r"job=(shell-\w+)\.")[1]
        behaves_as_a_terminal(shell)
        shell.type("exit 5\n")
        assert shell.status() == 5
    assert [each["exitCode"] for each in finished(mulligan, job)["attempts"]] == [5]


def test_an_interactive_job_takes_pipes_and_tells_of_its_limits(mulligan):
    done = piped(mulligan, "run", "--interactive", "--", "sh", "-c", "cat; echo e >&2", input=b"\0\xff\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"\0\xff\r\n", b"e\n")
    flags = "--interactive", "--memory", "64Mi", "--retry-policy", "hard"
    assert "(oom)" in mulligan("run", *flags, "--", *hog(200), status=137).stderr
    said = mulligan("run", *flags, "--time-limit", "0.2s", "--", "sleep", "1000", status=143).stderr
    assert "passed its time limit" in said
    with pytest.raises(InputError, match=r"^--array: "):
        as_interactive([], {"array": "2"}, {})


@pytest.mark.parametrize("how", ["closed", "requeued"])
def test_an_interactive_job_neither_outlives_its_terminal_nor_runs_again(mulligan, how):
    script = "echo $MULLIGAN_JOB_ID | tee -a starts; sleep 1000"
    with terminal(mulligan, "run", "--interactive", "--", "sh", "-c", script) as shell:
        job = shell.expect(r"sh-\w+")[0]
        if how == "closed":
            shell.hang_up()
        else:
            mulligan.client.requeue(job)
            assert shell.status() == 143 and "is not run again" in shell.screen()
        assert finished(mulligan, job)["state"] == ("Failed" if how == "closed" else "Cancelled")
    assert (mulligan.folder / "starts").read_text() == f"{job}\n"


def test_ctrl_c_cancels_an_interactive_job_that_waits_and_one_without_a_caller_gives_up(mulligan):
    alone = {"command": "touch ran", "env": {"MULLIGAN_INTERACTIVE": "1"}, "startWindow": {"initial": 0.2}}
    [abandoned] = mulligan.submit({"jobs": [alone | {"workingDir": str(mulligan.folder)}]})
    with terminal(mulligan, "run", "--interactive", "--not-before", "1h") as shell:
        job = shell.expect(r"(shell-\w+) waits")[1]
        shell.type("\x03")
        assert shell.status() == 130 and finished(mulligan, job)["state"] == "Cancelled"
    [attempt] = finished(mulligan, abandoned)["attempts"]
    assert "terminal did not connect" in attempt["message"] and not (mulligan.folder / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "exec mulligan run -- sh -c 'echo $MULLIGAN_JOB_ID runs; sleep 1000'",
        "exec srun sh -c 'while echo $MULLIGAN_JOB_ID runs; do sleep 0.001; done' </dev/null",
        "exec srun sh -c 'echo $MULLIGAN_JOB_ID runs >&2; sleep 1000' >out",
        # Beneath a prompt, a command gets SIGHUP from the shell, and then again from the kernel.
        "salloc --begin=now+1hour",
        "mulligan run --not-before 1h --interactive",
        "mulligan run --live -- sh -c 'while echo $MULLIGAN_JOB_ID runs; do sleep 0.001; done'",
    ],
)
def test_closing_the_terminal_ends_its_job(mulligan, slurm_commands, line):
    env = mulligan.env | {"PATH": f"{slurm_commands}:{PROGRAM.parent}:{os.environ['PATH']}"}
    with on_terminal(["bash", "--norc"], env=env, cwd=mulligan.folder) as terminal:
        job = terminal.ask(line, r"(\w+-\w+|\d+) (runs|waits)")[1]
        terminal.hang_up()
        assert terminal.process.wait(60) == (129 if line.startswith("exec") else -signal.SIGHUP)
    assert finished(mulligan, job)["state"] in ("Cancelled", "Failed")


def test_input_that_its_callers_death_cuts_short_never_passes_for_whole(mulligan):
    script = "head -c 1 >/dev/null; echo $MULLIGAN_JOB_ID; cat >/dev/null && touch whole"
    held = held_job(mulligan, template="entered")
    for words in (["run", "--interactive"], ["shell", held]):
        command = [PROGRAM, *words, "--", "sh", "-c", f"echo $$ > pid; {script}"]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, env=mulligan.env, cwd=mulligan.folder, **options) as caller:
            caller.stdin.write(b"part")
            job = caller.stdout.readline().decode().strip()
            caller.kill()
        until(lambda: not is_alive(pid_in(mulligan.folder / "pid")))
        assert not (mulligan.folder / "whole").exists()
        if job != held:
            assert finished(mulligan, job)["state"] != "Succeeded"
    (mulligan.folder / "go").touch()
    assert finished(mulligan, held)["attempts"][0]["wasEntered"]
    [learned] = until(lambda: mulligan.json("stats", "entered", status=None)["templates"])
    assert (learned["successes"], learned["peakBytes"]) == (1, [])


def test_an_interactive_job_is_not_retried(mulligan):
    job = mulligan("run", "--interactive", "--", "sh", "-c", "echo $MULLIGAN_JOB_ID; exit 3", status=3).stdout
    with pytest.raises(InputError, match="it was interactive"):
        mulligan.client.retry(job.strip())


def test_a_signal_to_a_whole_pipeline_is_no_end_of_input(mulligan):
    job = held_job(mulligan)
    script = "echo $$ > pid; head -c 1 >/dev/null; echo read; cat >/dev/null; touch whole"
    words = [
        "sh",
        "-c",
        '(echo part; exec sleep 600) | "$@"',
        "sh",
        PROGRAM,
        "shell",
        job,
        "--",
        "sh",
        "-c",
        script,
    ]
    with subprocess.Popen(
        words, env=mulligan.env, stdout=subprocess.PIPE, start_new_session=True
    ) as pipeline:
        assert pipeline.stdout.readline() == b"read\n"
        os.killpg(pipeline.pid, signal.SIGTERM)
    until(lambda: not is_alive(pid_in(mulligan.folder / "pid")))
    assert not (mulligan.folder / "whole").exists()
