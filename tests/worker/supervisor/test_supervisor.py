"""Real processes under real limits, kept by the kernel and by the watchdog."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.activities.node.files.attempt_dir import AttemptDir, write_json, write_lease
from mulligan.activities.node.files.log_files import read_log
from mulligan.activities.node.files.redaction import Redactor
from mulligan.activities.node.process.forkserver import ForkServer, is_supervised
from mulligan.worker.supervisor import background_log, lease
from support.program import hog
from support.specs import MI
from support.supervised import Attempt
from support.waiting import is_alive, pid_in, until

STUBBORN = (
    "setsid sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done"
)


ENDS = [
    (lambda folder: write_json(folder.stop, "cancelled"), ("cancelled", 143)),
    (lambda folder: folder.lease.unlink(), ("lease-expired", 137)),
]


def test_a_job_over_its_limit_is_an_oom_whatever_its_exit_code(attempt):
    result = attempt.start(["sh", "-c", '"$@"; exit 0', "sh", *hog(100)]).result()
    assert (result["ending"], result["enforcement"].startswith("cgroup")) == (
        "oom",
        bool(attempt.cgroup_parent),
    )
    assert result["peak_memory"] >= 64 * MI


def test_exit_code_137_proves_nothing(attempt):
    assert attempt.start("echo out of memory >&2; kill -9 $$").ending() == ("exited", 137)
    assert attempt.result()["stderr_tail"] == "out of memory\n"


@pytest.mark.parametrize(
    ("command", "least", "most"),
    [
        (["true"], 0, 6),
        ("dd if=/dev/zero of=/dev/null bs=40M count=1; true", 40, 48),
        (  # /tmp may be a tmpfs, whose files are memory that the job does need.
            "f=$(mktemp -p /var/tmp); dd if=/dev/zero of=$f bs=1M count=40; cat $f >/dev/null; sleep 0.2; rm $f",
            0,
            12,
        ),
    ],
    ids=["nothing inherited", "a brief spike", "no page cache"],
)
def test_the_peak_is_what_the_job_needed(attempt, command, least, most):
    assert least * MI < attempt.start(command).result()["peak_memory"] < most * MI


def test_the_time_limit_sends_term_and_then_kills_the_whole_tree(attempt):
    attempt.start(
        f"trap 'touch warned; exit 0' TERM; {STUBBORN}; sleep 600 & wait", time_limit=3, grace_period=2
    )
    pid = pid_in(attempt.path / "pid")
    assert attempt.ending() == ("timeout", 0)
    assert (attempt.path / "warned").exists() and not is_alive(pid)


def test_what_the_command_left_running_is_killed_and_named(attempt):
    result = attempt.start(f"{STUBBORN}; until grep -q sleep /proc/$(cat pid)/comm; do :; done").result()
    assert (result["ending"], result["exit_code"]) == ("exited", 0)
    assert not is_alive(pid_in(attempt.path / "pid"))
    assert "left running" in result["message"] and ": sleep." in result["message"]
    assert (attempt.path / "log").read_text() == f"mulligan: {result['message']}\n"


OUTLIVES = "(while kill -0 $$ 2>/dev/null; do :; done; sleep 0.1; {}) & exit {}"


def test_a_writer_that_outlives_the_command_may_finish(attempt):
    result = attempt.start(OUTLIVES.format("echo written", 3), grace_period=60).result()
    assert (result["ending"], result["exit_code"], result["message"]) == ("exited", 3, None)
    assert (attempt.path / "log").read_text() == "written\n"


def test_a_writer_that_runs_out_of_memory_after_the_command_is_an_oom(attempt):
    # The supervisor waits only seconds for such a writer, so it is paused until dd is full or killed.
    hungry = "kill -STOP $PPID; dd if=/dev/zero bs=100M count=1 | { head -c 1; kill -CONT $PPID; sleep 600; }"
    assert attempt.start(OUTLIVES.format(hungry, 0), grace_period=60).ending() == ("oom", 0)


@pytest.mark.parametrize(("end", "ending"), ENDS)
def test_it_stops_when_told_or_when_its_lease_is_removed(attempt, end, ending):
    attempt.start("echo $$ > pid; exec sleep 600", grace_period=60)
    pid_in(attempt.path / "pid")
    end(attempt.folder)
    assert attempt.ending() == ending


def test_a_stop_that_comes_first_keeps_the_command_from_starting(attempt):
    write_json(attempt.folder.stop, "cancelled")
    assert attempt.start("touch ran").ending() == ("cancelled", None)
    assert not (attempt.path / "ran").exists()


def test_a_second_supervisor_kills_what_a_killed_one_left_and_starts_nothing(attempt):
    attempt.start("echo $$ >> pid; exec setsid sleep 600")
    pid = pid_in(attempt.path / "pid")
    until(lambda: os.getsid(pid) == pid)
    os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
    until(lambda: not is_supervised(attempt.folder))
    assert is_alive(pid)
    assert attempt.start("echo again >> pid").ending() == ("lease-expired", None)
    assert not is_alive(pid_in(attempt.path / "pid"))


@pytest.mark.parametrize(
    ("command", "launch", "exit_code"),
    [(["no-such-program"], {}, 127), (["/etc/passwd"], {}, 126), (["true"], {"cwd": "/no/such"}, 127)],
)
def test_a_command_that_cannot_be_executed_is_an_ordinary_failure(attempt, command, launch, exit_code):
    assert attempt.start(command, **launch).ending() == ("exited", exit_code)
    assert (attempt.path / "log").read_text()


def test_arguments_and_variables_arrive_untouched(attempt):
    env = {"PATH": os.environ["PATH"], "a.b": "$(touch ran)"}
    attempt.start(["printenv", "a.b", "; touch ran"], env=env).result()
    assert ((attempt.path / "log").read_text(), (attempt.path / "ran").exists()) == ("$(touch ran)\n", False)
    assert not attempt.folder.launch.exists()


def test_a_log_past_its_limit_keeps_its_start_and_its_end(attempt):
    assert attempt.start("echo first; yes | head -c 5000000; echo last", log_limit=10_000).ending() == (
        "exited",
        0,
    )
    log = (attempt.path / "log").read_text()
    assert log.startswith("first\n") and log.endswith("last\n") and "4990011 bytes left out" in log
    assert len(log) < 10_200
    assert read_log(attempt.path, 0, MI)[1] == [5000, len(log) - 5000]


def test_the_log_knows_which_stream_each_byte_came_from(attempt):
    attempt.start(
        "for text in aa bbb c; do [ $text = bbb ] && printf $text >&2 || printf $text; until grep -q $text log; do :; done; done"
    ).result()
    assert [read_log(attempt.path, offset, 99) for offset in (0, 3, 5)] == [
        (b"aabbbc", [2, 5]),
        (b"bbc", [0, 2]),
        (b"c", []),
    ]


def test_the_stderr_tail_is_that_of_the_step_that_failed_whatever_an_earlier_one_left_running(attempt):
    init = "echo installed >&2; (until [ -e began ]; do sleep 0.01; done; echo listening >&2) &"
    result = attempt.start(
        init, "echo wrong >&2; touch began; until grep -q listening log; do :; done; exit 3"
    ).result()
    assert (result["exit_code"], result["stderr_tail"]) == (3, "wrong\n")
    assert (attempt.path / "log").read_text() == "installed\nwrong\nlistening\n"


def test_only_the_jobs_own_command_reads_its_input(attempt):
    (stdin := attempt.path / "it's input").write_text("row\n")
    assert attempt.start("sed s/^/init/", "cat", stdin=str(stdin)).ending() == ("exited", 0)
    assert ((attempt.path / "log").read_text(), stdin.exists()) == ("row\n", False)


def test_each_init_command_has_the_start_window_and_the_command_its_time_limit(attempt):
    inits = [f"sleep 1; echo {number}" for number in range(4)]
    assert attempt.start(*inits, "echo ran", start_window=3.5, time_limit=3.5).ending() == ("exited", 0)
    assert (attempt.path / "log").read_text().split() == ["0", "1", "2", "3", "ran"]


@pytest.mark.parametrize(
    ("init", "window", "ending"), [("sleep 600", 0.3, ("start-timeout", 143)), ("exit 3", 300, ("exited", 3))]
)
def test_after_an_init_command_that_hangs_or_fails_the_command_does_not_run(attempt, init, window, ending):
    assert attempt.start(init, "touch ran", start_window=window).ending() == ending
    assert "init command 1" in attempt.result()["message"]
    assert not (attempt.path / "ran").exists()


def test_the_kernel_kills_the_command_with_its_supervisor(attempt):
    attempt.start("sleep 600 & echo $! > child; echo $$ > pid; wait")
    pid, child = pid_in(attempt.path / "pid"), pid_in(attempt.path / "child")
    os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
    until(lambda: not (is_alive(pid) or is_alive(child) or is_supervised(attempt.folder)))
    assert attempt.start("true").ending() == ("lease-expired", None)


def test_a_job_that_is_signalled_along_with_its_supervisor_was_drained(attempt):
    attempt.start("echo $$ > pid; exec sleep 600")
    command = psutil.Process(pid_in(attempt.path / "pid"))
    supervisor = command.parent()
    supervisor.suspend()
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    supervisor.terminate()
    command.terminate()
    until(lambda: not is_alive(command.pid))
    supervisor.resume()
    assert attempt.ending() == ("drained", 143)


def test_a_job_that_dies_of_sigterm_just_before_its_supervisor_is_signalled_was_drained(attempt):
    attempt.start("echo $$ > pid; exec sleep 600")
    command = psutil.Process(pid_in(attempt.path / "pid"))
    supervisor = command.parent()
    command.terminate()
    until(lambda: not psutil.pid_exists(command.pid))
    supervisor.terminate()
    assert attempt.ending() == ("drained", 143)


def test_a_job_hears_the_signals_that_its_agent_ignores(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with closing(ForkServer(tmp_path)) as deaf:
            attempt = Attempt(tmp_path, None, deaf).start("trap 'exit 7' HUP; kill -HUP $$")
            assert attempt.ending() == ("exited", 7)
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_job_that_alone_gets_sigterm_has_failed(attempt):
    assert attempt.start("kill $$").ending() == ("exited", 143)


@pytest.mark.parametrize(("end", "ending"), ENDS)
def test_a_supervisor_whose_log_hangs_still_ends_its_attempt(tmp_path, fork_server, end, ending):
    # Nobody reads it, so a write blocks once it is full.
    os.mkfifo(tmp_path / "log.switches")
    switches = os.open(tmp_path / "log.switches", os.O_RDWR | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(switches, bytes(4096))
    attempt = Attempt(tmp_path, None, fork_server)
    attempt.start("head -c 1000000 /dev/zero >&2; echo $$ > pid; exec yes", grace_period=60)
    pid = pid_in(tmp_path / "pid")
    end(attempt.folder)
    assert (attempt.ending(), is_alive(pid)) == (ending, False)
    os.close(switches)


def test_a_log_that_cannot_be_opened_in_time_is_an_error_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(background_log, "_OPENING_SECONDS", 0.05)
    os.mkfifo(tmp_path / "log")
    with pytest.raises(OSError, match="did not answer"):
        background_log.BackgroundLog(tmp_path, MI)
    os.close(os.open(tmp_path / "log", os.O_RDWR))


def test_a_supervisor_carries_nothing_over_to_its_next_attempt_and_leaves_when_idle(attempt):
    files_by_supervisor = {}
    for number in range(12):
        (path := attempt.path / str(number)).mkdir()
        each = Attempt(path, attempt.cgroup_parent, attempt.fork_server)
        if number % 3 == 1:
            assert each.start(hog(100), "true").ending()[0] == "oom"
            continue
        # The files of the attempt's own cgroup are opened as they are first needed.
        own = "own=$(grep -o -m1 'mulligan-[0-9a-f]\\{16\\}$' /proc/$$/cgroup)"
        look = f"{own}; ls -l /proc/$PPID/fd | grep -vc ${{own:-no-cgroup}}; echo $PPID"
        result = each.start(look).result()
        assert (result["ending"], result["exit_code"]) == ("exited", 0)
        assert result["peak_memory"] < 20 * MI
        files, supervisor = map(int, (path / "log").read_text().split())
        files_by_supervisor.setdefault(supervisor, []).append(files)
    assert max(map(len, files_by_supervisor.values())) > 1
    # The gate's socket may or may not be closed yet when the command looks.
    assert all(max(files) - min(files) <= 1 for files in files_by_supervisor.values())
    until(lambda: not any(map(is_alive, files_by_supervisor)))


def test_recovery_leaves_alone_a_process_that_has_been_given_the_commands_pid(attempt):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        cgroup = attempt.cgroup_parent and f"{attempt.cgroup_parent}/mulligan-gone"
        write_json(attempt.folder.started, {"pid": stranger.pid, "born": time.time() - 60, "cgroup": cgroup})
        ending, is_unharmed = attempt.start("true").ending(), stranger.poll() is None
        stranger.kill()
    assert (ending, is_unharmed) == (("lease-expired", None), True)


def test_a_lease_ends_while_the_machine_is_suspended(tmp_path, monkeypatch):
    folder = AttemptDir(tmp_path)
    write_lease(folder.lease, time.monotonic() + 500)
    leases = [lease.Lease(folder, counts_sleep=each) for each in (True, False)]
    assert [each.has_ended() for each in leases] == [False, False]
    slept = lease._slept()
    monkeypatch.setattr(lease, "_slept", lambda: slept + 600)
    assert [each.has_ended() for each in leases] == [True, False]


@given(
    st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=2),
    st.lists(st.text("ab ", min_size=1)),
)
def test_a_secret_is_masked_wherever_the_stream_is_cut(secrets, pieces):
    masker, whole = Redactor(secrets), Redactor(secrets)
    masked = b"".join(masker.feed(piece.encode()) for piece in [*pieces, ""])
    assert not any(secret.encode() in masked for secret in secrets)
    assert masked == whole.feed("".join(pieces).encode()) + whole.feed(b"")


UNPRIVILEGED = """
import os, sys
from pathlib import Path
from mulligan.worker.supervisor.attempt import AttemptDir, supervise, write_json
from mulligan.worker.supervisor.cgroups import find_cgroup_parent
if not os.geteuid():
    os.setgid(65534)
    os.setuid(65534)
    assert find_cgroup_parent([]) is None
write_json((folder := AttemptDir(Path(sys.argv[1]))).result, supervise(folder))
"""


def test_the_watchdog_needs_no_privileges():
    class Unprivileged:
        def start_supervisor(self, folder):
            subprocess.run([sys.executable, "-c", UNPRIVILEGED, folder.path], check=True, timeout=100)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        hungry = "id -u; dd if=/dev/zero bs=100M count=1 | sleep 600"
        result = Attempt(Path(folder), None, Unprivileged()).start(hungry).result()
        assert (result["ending"], result["enforcement"]) == ("oom", "watchdog")
        assert int(Path(folder, "log").read_text().split()[0]) != 0
