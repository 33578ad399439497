"""Real processes that grow in place and are paused, under the kernel's limits and the watchdog's."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from mulligan.activities.node.files.attempt_dir import write_json, write_lease
from mulligan.activities.node.files.use_files import curve_file
from mulligan.activities.node.kept_use import read_kept_use
from mulligan.activities.node.process.forkserver import is_supervised
from mulligan.activities.node.room_table import editing
from mulligan.engine.attempt.node_room import Holding
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.worker.supervisor.cgroups import Cgroup
from support.specs import MI
from support.supervised import Attempt
from support.waiting import is_alive, pid_in, until

# It takes so many MiB at a pace that no machine is too busy for, and holds them long enough for the watchdog.
TAKES = "import sys, time; held = [time.sleep(0.02) or b'x' * (2 << 20) for _ in range(int(sys.argv[1]) // 2)]; time.sleep(0.5)"
COUNTS = "echo $$ > pid; until [ -e go ]; do echo >> count; sleep 0.02; done"


def takes(mebibytes):
    return [sys.executable, "-Sc", TAKES, str(mebibytes)]


def start(attempt, *commands, ceiling=512, neighbour=1, request=64, **launch):
    """On a node of 512Mi, where it has booked 64Mi."""
    holding, table = Holding(request * MI, ceiling * MI, 64 * MI), attempt.path / "room"
    with editing(table) as room:
        room.memory = 512 * MI
        room.holdings = {
            attempt.folder.room_key: holding,
            b"neighbour".ljust(16): Holding(*[neighbour * MI] * 3),
        }
    return attempt.start(*commands, room_table=str(table), holding=list(holding), **launch)


def end_neighbour(attempt):
    with editing(attempt.path / "room") as room:
        del room.holdings[b"neighbour".ljust(16)]


def until_noted(attempt, words):
    until(lambda: (attempt.path / "log").exists() and words in (attempt.path / "log").read_text())


def pause_for_silence(attempt):
    pid = pid_in(attempt.path / "pid")
    write_lease(attempt.folder.lease, 0)
    until_noted(attempt, "paused until its node is heard")
    return pid


def resume_and_let_finish(attempt):
    (attempt.path / "go").touch()
    write_lease(attempt.folder.lease, time.monotonic() + 200)


def growth_of(file, *, seconds):
    size, since = file.stat().st_size, time.monotonic()
    until(lambda: time.monotonic() - since > seconds)
    return file.stat().st_size - size


def test_a_job_outgrows_its_request_without_a_pause_and_frees_its_room_at_its_end(attempt):
    result = start(attempt, takes(150)).result()
    assert (result["ending"], result["exit_code"], result["paused_seconds"]) == ("exited", 0, 0)
    assert 150 * MI < result["peak_memory"] < 180 * MI
    with editing(attempt.path / "room") as room:
        assert room.free == 511 * MI


def test_a_job_is_killed_at_its_ceiling(attempt):
    result = start(attempt, takes(200), ceiling=100).result()
    assert result["ending"] == "oom" and 100 * MI <= result["peak_memory"] < 200 * MI


@pytest.mark.parametrize("attempt", ["cgroup"], indirect=True)
def test_the_limit_that_a_job_sees_starts_at_its_request(attempt):
    find = 'dirname "$(grep -slx $$ "$0"/mulligan-*/cgroup.procs)"'
    read = f'cd "$({find})"; cat memory.max memory.limit_in_bytes 2>/dev/null'
    start(attempt, ["sh", "-c", read, attempt.cgroup_parent]).result()
    assert int((attempt.path / "log").read_text()) == 64 * MI


def test_a_job_whose_limit_is_full_of_page_cache_still_grows(attempt):
    fill = "f=$(mktemp -p /var/tmp); dd if=/dev/zero of=$f bs=1M count=150 conv=fsync; exec 3<$f; rm $f"
    assert start(attempt, ["sh", "-c", f'{fill}; exec "$@"', "sh", *takes(150)]).ending() == ("exited", 0)


def test_a_job_within_its_booking_is_never_paused_on_a_full_node(attempt):
    result = start(attempt, takes(52), neighbour=448).result()
    assert (result["ending"], result["exit_code"], result["paused_seconds"]) == ("exited", 0, 0)


def test_a_job_that_passes_its_booking_on_a_full_node_waits_for_room(attempt):
    start(attempt, takes(150), neighbour=448)
    until_noted(attempt, "paused until its node has room")
    end_neighbour(attempt)
    result = attempt.result()
    assert (result["ending"], result["exit_code"]) == ("exited", 0) and result["paused_seconds"] >= 1
    assert "resumed after" in (attempt.path / "log").read_text()


@pytest.mark.parametrize(("asked", "ending"), [(64, "oom"), (300, "reclaimed")])
def test_a_paused_job_gives_way_once_nothing_could_free_room(attempt, asked, ending):
    start(attempt, takes(150), neighbour=448, request=asked)
    until_noted(attempt, "paused until its node has room")
    with editing(attempt.path / "room") as room:
        room.holdings[b"neighbour".ljust(16)] = Holding(
            999 * MI, 999 * MI, 448 * MI, use=449 * MI, worked=9999
        )
    result = attempt.result()
    assert (result["ending"], "no room" in result["message"]) == (ending, True)


def test_a_paused_job_that_is_stopped_has_its_grace_period(attempt):
    script = ["sh", "-c", 'trap "touch saved; exit 0" TERM; "$@" & wait', "sh", *takes(150)]
    start(attempt, script, neighbour=448, grace_period=600)
    until_noted(attempt, "paused until its node has room")
    write_json(attempt.folder.stop, "drained")
    assert (attempt.ending(), (attempt.path / "saved").exists()) == (("drained", 0), True)


@pytest.fixture
def enclosed(attempt):
    """An attempt on a node of 512Mi, in a cgroup that has only 200Mi."""
    enclosing = Cgroup(Path(attempt.cgroup_parent, f"test-{os.urandom(8).hex()}"))
    enclosing.create(200 * MI)
    if enclosing.name == "cgroup-v2":
        (enclosing.path / "cgroup.subtree_control").write_text("+memory")
    attempt.cgroup_parent = str(enclosing.path)
    yield attempt
    enclosing.close()


@pytest.mark.parametrize("attempt", ["cgroup"], indirect=True)
def test_when_the_machine_runs_out_a_job_that_grew_has_the_oom_and_not_a_larger_one_within_its_request(
    enclosed,
):
    (path := enclosed.path / "honest").mkdir()
    holds = "import os, time; held = b'x' * (110 << 20); open('full', 'w')\nwhile not os.path.exists('go'): time.sleep(0.05)"
    honest = Attempt(path, enclosed.cgroup_parent, enclosed.fork_server)
    honest.start([sys.executable, "-Sc", holds], memory=128 * MI)
    until((path / "full").exists)
    grown = start(enclosed, takes(150)).result()
    (path / "go").touch()
    assert (honest.ending(), grown["ending"]) == (("exited", 0), "oom") and grown["peak_memory"] < 100 * MI


def test_what_a_command_left_running_may_finish_after_a_pause(attempt):
    attempt.start(f"sh -c '{COUNTS}; touch written' & until [ -s pid ]; do sleep 0.01; done", grace_period=3)
    pause_for_silence(attempt)
    since = time.monotonic()
    until(lambda: time.monotonic() - since > 3)
    resume_and_let_finish(attempt)
    assert (attempt.result()["message"], (attempt.path / "written").exists()) == (None, True)


def test_a_job_stands_still_without_a_lease_and_that_time_is_not_held_against_its_limit(attempt):
    attempt.start(COUNTS, time_limit=4)
    pause_for_silence(attempt)
    assert growth_of(attempt.path / "count", seconds=4) == 0
    resume_and_let_finish(attempt)
    assert attempt.ending() == ("exited", 0)


def test_a_shell_with_job_control_does_not_go_on_past_a_paused_child(attempt):
    attempt.start(["bash", "-c", f"set -m; sh -c '{COUNTS}; exit 7'; exit $?"])
    pause_for_silence(attempt)
    resume_and_let_finish(attempt)
    assert attempt.ending() == ("exited", 7)


def start_writer(attempt, prelude=""):
    """One write that ignores its count, to a reader that waits for `go`."""
    code = f"import os; open('pid', 'w').write(f'{{os.getpid()}}\\n'); {prelude}os.write(1, bytes(10**6))"
    reader = "until [ -e go ]; do sleep 0.02; done; wc -c > count"
    attempt.start(["sh", "-c", f'"$@" | {{ {reader}; }}', "sh", sys.executable, "-Sc", code])
    pid = pid_in(attempt.path / "pid")
    until(lambda: "pipe_write" in Path(f"/proc/{pid}/wchan").read_text())


def test_a_write_that_is_blocked_on_a_pipe_stays_whole_through_pauses(attempt):
    start_writer(attempt)
    log = attempt.path / "log"
    for pauses in (1, 2):
        write_lease(attempt.folder.lease, 0)
        until(lambda pauses=pauses: log.exists() and log.read_text().count("paused until") == pauses)
        write_lease(attempt.folder.lease, time.monotonic() + 200)
        until(lambda pauses=pauses: log.read_text().count("resumed after") == pauses)
    (attempt.path / "go").touch()
    assert (attempt.ending(), int((attempt.path / "count").read_text())) == (("exited", 0), 10**6)


def start_threaded_writer(attempt, main):
    """On a full node. Once its write is blocked a neighbour in its pipeline outgrows the booking."""
    write = "threading.Thread(target=os.write, args=(1, bytes(10**6))).start()"
    code = f"import os, threading, time; {write}; open('pid', 'w').write(f'{{os.getpid()}}\\n')\n{main}"
    reader = (
        'until grep -qs pipe_write /proc/$(cat pid)/task/*/wchan; do sleep 0.02; done; "$@"; wc -c > count'
    )
    pipeline = f'{sys.executable} -Sc "$0" | {{ {reader}; }}'
    start(attempt, ["sh", "-c", pipeline, code, *takes(150)], neighbour=448)
    until_noted(attempt, "paused until its node has room")


def test_a_threads_blocked_write_stays_whole_through_a_pause_for_room_beside_a_timer(attempt):
    start_threaded_writer(attempt, "while threading.active_count() > 1: time.sleep(0.05)")
    end_neighbour(attempt)
    assert (attempt.ending(), int((attempt.path / "count").read_text())) == (("exited", 0), 10**6)


def test_a_blocked_writer_that_grows_during_a_pause_for_room_is_stopped(attempt):
    grows = "held = [time.sleep(0.02) or b'x' * (2 << 20) for _ in range(100)]; open('grown', 'w')"
    start_threaded_writer(attempt, f"while not os.path.exists('go'): time.sleep(0.02)\n{grows}")
    (attempt.path / "go").touch()
    threads = Path(f"/proc/{pid_in(attempt.path / 'pid')}/task")
    until(lambda: all("pipe_write" not in each.read_text() for each in threads.glob("*/wchan")))
    assert not (attempt.path / "grown").exists()
    end_neighbour(attempt)
    assert attempt.ending() == ("exited", 0)


def test_a_blocked_writer_whose_other_thread_works_is_paused_for_silence_too(attempt):
    ticks = "[time.sleep(0.01) or open('ticks', 'a').write('x') for _ in iter(int, 1)]"
    start_writer(attempt, f"import _thread, time; _thread.start_new_thread(lambda: {ticks}, ()); ")
    until((attempt.path / "ticks").exists)
    pause_for_silence(attempt)
    assert growth_of(attempt.path / "ticks", seconds=1) == 0
    resume_and_let_finish(attempt)
    assert attempt.ending() == ("exited", 0)


@pytest.mark.parametrize("ending", ["lease-expired", "cancelled"])
def test_a_job_that_is_ended_without_a_lease_never_runs_again(attempt, ending):
    attempt.start(f"trap 'touch ran' TERM; {COUNTS}; touch ran")
    pid = pause_for_silence(attempt)
    (attempt.path / "go").touch()
    if ending == "cancelled":
        write_json(attempt.folder.stop, ending)
    else:
        attempt.folder.lease.unlink()
    assert (attempt.ending(), is_alive(pid), (attempt.path / "ran").exists()) == ((ending, 137), False, False)


def test_a_blocked_writer_that_is_stopped_without_a_lease_does_not_run_its_handler(attempt):
    start_writer(attempt, "import signal; signal.signal(signal.SIGTERM, lambda *_: open('ran', 'w')); ")
    pause_for_silence(attempt)
    write_json(attempt.folder.stop, "cancelled")
    assert (attempt.ending()[0], (attempt.path / "ran").exists()) == ("cancelled", False)


def test_a_second_supervisor_clears_up_after_one_that_was_killed_during_a_pause(attempt):
    attempt.start(COUNTS)
    pid = pause_for_silence(attempt)
    os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
    until(lambda: not is_supervised(attempt.folder))
    assert attempt.start("true").ending() == ("lease-expired", None)
    until(lambda: not is_alive(pid))


def test_the_curve_has_the_pools_booking_and_the_result_its_mean(attempt):
    waits = f"until [ -e {curve_file(attempt.path)} ]; do sleep 0.02; done"
    start(attempt, ["sh", "-c", f'{waits}; "$@"; sleep 1', "sh", *takes(150)])
    result, stretches = attempt.result(), read_kept_use(attempt.path).stretches
    booked = GrowthTerms.only_rising(64 * MI, 512 * MI).booking_for(result["peak_memory"], is_settled=False)
    assert (stretches[0].booked_bytes, stretches[-1].booked_bytes) == (
        64 * MI,
        pytest.approx(booked, rel=0.05),
    )
    starts = [0, *(each.seconds for each in stretches)]
    area = sum(
        each.booked_bytes * (each.seconds - start) for each, start in zip(stretches, starts, strict=False)
    )
    assert 64 * MI < result["mean_booking"] <= area / starts[-1] * 1.02 < booked
