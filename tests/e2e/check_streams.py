"""What `run` reads and writes is what its command would by hand, however often that is retried."""

import os
import pty
import random
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from mulligan.activities.store.expiry import needed_in
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.pool.connection import connect_to
from mulligan.client.internal.pool.stack_files import StackFiles
from support.program import PROGRAM, mulligan_in
from support.server import bare_server
from support.waiting import until

POLICY = {
    "kind": "RetryPolicy",
    "name": "again",
    "retryLimit": 2,
    "rules": [{"action": "Retry", "onExitCodes": {"values": [75]}}],
    "backoff": {"initialDelay": "10ms"},
}
SETTINGS = {"kind": "Settings", "roundInterval": "100ms"}
FAILS_ONCE = "[ $MULLIGAN_ATTEMPT = 2 ] || exit 75"
RETRIED = shlex.quote(f"echo header $MULLIGAN_ATTEMPT; {FAILS_ONCE}; echo row")
DATA = random.Random(0).randbytes(1_500_000)


class Shell:
    """A user's shell, in which `run` is `mulligan run` with a policy that retries exit code 75."""

    def __init__(self, mulligan, homes):
        self.mulligan, self.folder, self.homes = mulligan, mulligan.folder, homes
        (self.folder / "data").write_bytes(DATA)
        mulligan("apply", "-f", mulligan.file(POLICY, SETTINGS))

    def start(self, line, **streams):
        run = f'run() {{ {PROGRAM} run --cpu 100m --memory 64Mi --retry-policy again "$@"; }}'
        return subprocess.Popen(
            ["bash", "-c", f"set -o pipefail; rm -f out go; {run}; {line}"],
            cwd=self.folder,
            env=self.mulligan.env,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )

    def __call__(self, line, status=0):
        with self.start(line) as process:
            printed, said = process.communicate(timeout=150)
        self.said = said.decode()
        assert (process.returncode, "Traceback" in self.said) == (status, False), self.said
        return printed

    def kept_bytes(self):
        return sum(file.stat().st_size for home in self.homes for file in home.glob("**/stream/log"))


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("embedded")) as mulligan:
        mulligan.start("up", until_said="Ready")
        yield Shell(mulligan, [mulligan.home])


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A node with a small log limit, whose home its user cannot see."""
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as held:
        address = held.enter_context(bare_server(tmp_path_factory.mktemp("server")))
        node, user = (
            held.enter_context(mulligan_in(folder / name, TEMPORAL_ADDRESS=address))
            for name in ("node", "user")
        )
        node.start("worker")
        node.start("node", "--name", "a", "--log-limit", "1Mi", "--allow-unsigned")
        until(lambda: user.json("nodes")["nodes"])
        shell = Shell(user, [node.home, folder / "store"])
        shell.use_store = lambda uses: user(
            "apply",
            "-f",
            user.file(SETTINGS | ({"store": str(folder / "store")} if uses else {})),
        )
        yield shell


def test_a_pipe_gets_the_last_attempt_alone_and_is_told_so_once(embedded):
    assert embedded(f"run -- sh -c {RETRIED}") == b"header 2\nrow\n"
    assert embedded.said.count("--live") == 1
    job = embedded.mulligan.json("ls")["jobs"][0]["id"]
    assert embedded.mulligan("logs", job, "--attempt", "1").stdout == "header 1\n"
    assert not embedded.kept_bytes()


def test_a_terminal_and_a_live_pipe_get_every_attempt(embedded):
    assert embedded(f"run --live -- sh -c {RETRIED}") == b"header 1\nheader 2\nrow\n"
    screen, terminal = pty.openpty()
    with embedded.start(f"run -- sh -c {RETRIED}", stdout=terminal) as run:
        assert b"--live" not in run.communicate(timeout=150)[1]
    assert os.read(screen, 100) == b"header 1\r\nheader 2\r\nrow\r\n"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    "line", ["{{ echo a; {run}; echo z; }} >out", "echo a >out; {run} >>out; echo z >>out"]
)
def test_a_file_keeps_what_came_before_and_after(embedded, line):
    assert embedded(line.format(run=f"run -- sh -c {RETRIED}") + "; cat out") == b"a\nheader 2\nrow\nz\n"


def test_a_file_of_both_streams_has_the_last_attempts_and_the_news_of_the_retry(embedded):
    script = f"echo oops $MULLIGAN_ATTEMPT >&2; {FAILS_ONCE}; until grep -qx 'oops 2' out; do sleep 0.05; done; echo row"
    *ours, first, second, _ = embedded(f"run -- sh -c {shlex.quote(script)} >out 2>&1; cat out").splitlines()
    assert (first, second) == (b"oops 2", b"row")
    assert ours and all(line.startswith(b"mulligan: ") for line in ours)


def test_a_file_is_written_live_and_keeps_what_another_wrote_meanwhile(embedded):
    script = f"echo header $MULLIGAN_ATTEMPT; until [ -e go ]; do sleep 0.05; done; echo row; {FAILS_ONCE}"
    other = "until grep -q header out; do sleep 0.05; done; echo other; touch go"
    line = f"{{ run -- sh -c {shlex.quote(script)} & {other}; wait $!; }} >out; cat out"
    assert embedded(line) == b"other\nheader 2\nrow\n"


def test_runs_that_share_a_file_each_leave_their_last_attempt(embedded):
    printed = embedded(f"{{ for _ in 1 2 3; do run -- sh -c {RETRIED} & done; wait; }} >out; sort out")
    assert printed == b"header 2\n" * 3 + b"row\n" * 3


def test_output_that_cannot_be_written_fails_the_run(embedded):
    embedded("run -- echo row >/dev/full", status=3)
    assert "No space left" in embedded.said
    embedded("ulimit -f 100; run -- cat data >out", status=3)


def test_output_that_its_node_did_not_keep_whole_fails_the_run(embedded):
    stream = '"$(dirname "$MULLIGAN_CHECKPOINT_DIR")"/*/stream'
    embedded(f"run -- sh -c {shlex.quote(f'echo row; rm -r {stream}')}", status=3)
    assert "not whole" in embedded.said


@pytest.mark.parametrize("command", ["-- seq 1000000", "--live -- yes 1"])
def test_a_reader_that_leaves_early_ends_the_run_as_it_would_the_command(embedded, command):
    before = embedded.kept_bytes()
    assert embedded(f"run {command} | head -n 1", status=141) == b"1\n"
    assert embedded.kept_bytes() == before


def test_a_job_that_prints_into_a_held_pipe_with_no_reader_is_cancelled(embedded):
    embedded("run -- sh -c 'echo row; exec sleep 600' | true", status=141)
    assert "Cancelling 1 job" in embedded.said


@pytest.mark.parametrize("errors", ["", "2>/dev/full"])
def test_an_interrupted_run_hands_over_what_was_held(embedded, errors):
    job = """sh -c 'trap "echo bye >&2; echo last; exit" TERM; echo row; touch go; sleep 600 & wait'"""
    line = f"{PROGRAM} run -- {job} {errors} & until [ -e go ]; do sleep 0.05; done; kill $!; wait $!"
    assert embedded(line, status=143) == b"row\nlast\n"


def test_a_run_that_is_interrupted_as_its_job_ends_hands_over_what_was_held(embedded):
    script = "echo row; echo $MULLIGAN_JOB_ID >out; until [ -e go ]; do sleep 0.05; done; echo last"
    line = f"""
        {PROGRAM} run -- sh -c {shlex.quote(script)} &
        until [ -s out ]; do sleep 0.05; done
        kill -STOP $!; touch go; {PROGRAM} wait $(cat out) >&2; kill $!; kill -CONT $!; wait $!
    """
    assert embedded(line, status=143) == b"row\nlast\n"


def test_a_run_without_standard_error_has_only_the_jobs_output(embedded):
    assert embedded(f"run -- sh -c {shlex.quote(f'echo oops >&2; {FAILS_ONCE}; echo row')} 2>&-") == b"row\n"


def test_a_run_whose_errors_lose_their_reader_hands_over_what_was_held(embedded):
    job = "sh -c 'echo row; while echo more >&2; do sleep 0.05; done'"
    assert embedded(f"{{ run -- {job} 2>&1 >&3 | true; }} 3>&1", status=141) == b"row\n"


def test_a_command_with_a_broken_stream_exits_with_the_usual_status(embedded):
    embedded(f"{PROGRAM} nodes --json | true", status=141)
    embedded(f"{PROGRAM} nodes >/dev/full", status=3)
    embedded(f"{PROGRAM} show no-such-job 2>/dev/full", status=2)


def test_a_second_interruption_leaves_a_job_that_is_slow_to_stop(embedded):
    script = 'trap "" TERM; touch slow; while [ -e slow ]; do sleep 0.05; done'
    job = {"command": script, "gracePeriod": "10m", "resources": {"cpu": "100m", "memory": "64Mi"}}
    run = embedded.mulligan.start("run", "-f", embedded.mulligan.file({"jobs": [job]}))
    until((embedded.folder / "slow").exists)
    run.terminate()
    until(lambda: "Ctrl-C again" in run.said())
    run.terminate()
    assert run.wait(60) == 143
    (embedded.folder / "slow").unlink()


def test_every_attempt_reads_the_same_input(embedded):
    script = shlex.quote(f"cat; {FAILS_ONCE}")
    assert embedded(f"cat data | run --stdin -- sh -c {script}") == DATA
    assert "not read" not in embedded.said
    assert embedded("printf 'a\\nb\\n' >out; { read -r _; run --stdin -- cat; } <out") == b"b\n"


def test_each_job_of_a_submitted_array_reads_the_input(embedded):
    submit = f"echo row | {PROGRAM} submit --stdin --array 2 -- sh -c 'cat >copy-$MULLIGAN_INDEX'"
    assert embedded(f"{PROGRAM} wait $({submit}) && cat copy-0 copy-1") == b"row\nrow\n"


async def test_the_store_keeps_the_input_of_a_job_that_has_not_ended(embedded):
    job = embedded(f"echo row | {PROGRAM} submit --stdin --cpu 100m -- sleep 600").decode().strip()
    client = await connect_to({"target_host": StackFiles(embedded.mulligan.home).running_at().address})
    assert (await envelope_of(client, job)).spec.stdin_digest in (await needed_in(client, "default")).inputs
    embedded.mulligan("cancel", job)


@pytest.mark.parametrize(("line", "times"), [("echo row | {}", 1), ("{} <data", 1), ("true | {}", 0)])
def test_input_that_goes_unread_is_mentioned(embedded, line, times):
    assert embedded(line.format("run -- cat")) == b""
    assert embedded.said.count("--stdin") == times


@pytest.mark.parametrize(("flag", "printed"), [("", b"reached\n"), ("--env PYTHONPATH=.", b"own\nreached\n")])
def test_what_python_printed_outlives_its_kill_and_its_own_site_module_still_runs(embedded, flag, printed):
    program = shlex.quote("import os; print('reached'); os._exit(9)")
    own = "unset PYTHONUNBUFFERED; echo 'print(\"own\", flush=True)' >sitecustomize.py"
    assert embedded(f"{own}; run {flag} -- {sys.executable} -c {program}", status=9) == printed


@pytest.mark.parametrize("path", ["", "PYTHONPATH=src:$PYTHONPATH", "PYTHONPATH=src"])
def test_a_script_that_adds_to_pythons_path_imports_what_it_does_by_hand(embedded, path):
    files = "unset PYTHONPATH; mkdir -p bin; echo 'import conf' >bin/main.py; echo 'print(1)' >conf.py"
    command = f"sh -c '{path} {sys.executable} bin/main.py 2>/dev/null; echo $?'"
    assert embedded(f"{files}; run -- {command}") == embedded(f"{files}; {command}")


def test_the_lines_of_parallel_pythons_stay_whole(embedded):
    program = shlex.quote("import os; os.fork(); [print('a', 'b', 'c') for _ in range(20_000)]")
    printed = embedded(f"unset PYTHONUNBUFFERED; run -- {sys.executable} -c {program}")
    assert printed == b"a b c\n" * 40_000


@pytest.mark.parametrize("write", ["sys.stdout.write('x' * 10**6)", "sys.stderr.buffer.write(bytes(10**6))"])
def test_an_unbuffered_python_that_is_paused_in_a_write_loses_none_of_it(embedded, write):
    reader = f"""
import os, signal, subprocess, sys
writer = subprocess.Popen([sys.executable, "-uc", "import sys; {write}"], stdout=-1, stderr=-2)
first = writer.stdout.read(1)
writer.send_signal(signal.SIGSTOP)
os.waitpid(writer.pid, os.WUNTRACED)
writer.send_signal(signal.SIGCONT)
print(len(first + writer.stdout.read()))
"""
    assert embedded(f"run -- {sys.executable} -c {shlex.quote(reader)}") == b"1000000\n"


def test_an_unbuffered_python_whose_reader_leaves_during_its_last_write_succeeds_as_by_hand(embedded):
    script = f"""{sys.executable} -uc 'import sys; sys.stdout.write("x" * 10**6)' | head -c 1"""
    assert embedded(f"run -- bash -o pipefail -c {shlex.quote(script)}; echo $?") == b"x0\n"


def test_on_a_fleet_input_goes_through_the_store_and_is_left_unread_without_one(fleet):
    fleet.use_store(False)
    assert fleet("echo row | { run --stdin -- cat; echo $?; cat; }") == b"2\nrow\n"
    assert "no store" in fleet.said
    fleet.use_store(True)
    assert fleet(f"run --stdin -- sh -c {shlex.quote(f'cat; {FAILS_ONCE}')} <data") == DATA


@pytest.mark.parametrize(("has_store", "redirect"), [(False, ""), (False, ">out; cat out"), (True, "")])
def test_on_a_fleet_binary_output_is_whole_past_the_logs_limit(fleet, has_store, redirect):
    fleet.use_store(has_store)
    script = f"cat {fleet.folder}/data; echo warning $MULLIGAN_ATTEMPT >&2; {FAILS_ONCE}; printf end"
    assert fleet(f"run -- sh -c {shlex.quote(script)} {redirect}") == DATA + b"end"
    assert [fleet.said.splitlines().count(f"warning {attempt}") for attempt in (1, 2)] == [1, 1]
    assert not fleet.kept_bytes()
