"""Python calls as jobs, and a sweep's results, against one `mulligan up`."""

import asyncio
import csv
import io
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, as_completed, wait
from pathlib import Path

import pytest

from mulligan.client import (
    BlockingClient,
    Client,
    Executor,
    InputError,
    Job,
    JobFailedError,
    WaitTimeoutError,
)
from mulligan.client.internal.calls import call_sender
from mulligan.client.internal.jobs import watcher
from support.program import HARD_LIMIT, mulligan_in
from support.waiting import is_alive, until

NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 4, "memory": "4Gi"}}


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("calls")) as program, pytest.MonkeyPatch.context() as patch:
        program.start("up", "-f", program.file(NODE), until_said="Ready")
        patch.setattr(os, "environ", program.env)
        yield program


@pytest.fixture(scope="module")
def client(mulligan):
    return BlockingClient.connect()


@pytest.fixture
def executor(mulligan):
    with Executor(memory="128Mi") as started:
        yield started


def held_until(gate):
    def held(value=None):
        Path(f"{gate}.pid").write_text(str(os.getpid()))
        while not gate.exists():
            time.sleep(0.02)
        return value

    return held


def pid_at(gate):
    return int(until(lambda: (file := Path(f"{gate}.pid")).exists() and file.read_text()))


async def test_a_call_gives_its_value_and_a_callback_may_submit_another(executor):
    chained = []
    future = executor.submit(lambda a, *, b: {a + b}, 1, b=2)
    future.add_done_callback(lambda done: chained.append(executor.submit(sum, done.result())))
    assert await asyncio.wrap_future(future) == {3}
    assert until(lambda: chained)[0].result() == 3


def test_an_exception_comes_back_as_itself_from_a_job_that_has_failed(mulligan, client):
    class OddError(Exception):
        def __init__(self, code, *, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def explode():
        raise OddError(7, why="no")

    with Executor(job_set_id="raising") as executor:
        odd, missing = executor.submit(explode), executor.submit(open, "/no/such")
    error = odd.exception(0)
    assert (type(error), str(error), error.code) == (OddError, "7: no", 7)
    assert "in explode" in str(error.__cause__)
    assert (type(missing.exception(0)), missing.exception().filename) == (FileNotFoundError, "/no/such")
    [job] = until(lambda: client.list_jobs(job_set_id="raising", name="explode", state="failed"))
    assert job.attempt_count == 1
    assert "OddError: 7: no" in mulligan("failures", "--set", "raising").stdout


def test_a_policy_retries_a_call_that_raised_and_the_future_has_the_last_attempts_outcome(client):
    def flaky(good_from, then=None):
        if (attempt := int(os.environ["MULLIGAN_ATTEMPT"])) < good_from:
            raise ConnectionError(attempt)
        return then() if then else attempt

    client.apply({"kind": "RetryPolicy", "name": "again", "retryLimit": 2, "defaultAction": "Retry"})
    with Executor(retry_policy="again", pack=4) as executor:
        hopeless, dead = executor.submit(flaky, 9), executor.submit(flaky, 3, lambda: os._exit(4))
        values = executor.map(flaky, [1, 2, 9])
        assert [next(values), next(values)] == [1, 2]
        with pytest.raises(ConnectionError, match="3"):
            next(values)
    assert repr(hopeless.exception()) == "ConnectionError(3)"
    assert isinstance(dead.exception(), JobFailedError)


def test_an_exception_that_is_large_or_does_not_pickle_keeps_its_class(mulligan, monkeypatch):
    def fail(size=0, rank="0"):
        if os.environ["MULLIGAN_RANK"] == rank:
            error = OSError(5, "x" * size) if size else OSError(5, "locked")
            error.held = None if size else threading.Lock()
            raise error

    with Executor(memory="64Mi") as executor, Executor(memory="64Mi", replicas=2) as gangs:
        large, locked = executor.submit(fail, 300_000), executor.submit(fail)
        peer, exited = gangs.submit(fail, 300_000, "1"), executor.submit(sys.exit, 3)
    monkeypatch.setattr(call_sender, "store_of", lambda *_: None)
    with Executor(memory="64Mi") as executor:
        storeless = executor.submit(fail, 300_000)
    errors = [each.exception() for each in (large, locked, peer, storeless)]
    assert [(type(each), each.errno) for each in errors] == [(OSError, 5)] * 4
    assert errors[0].strerror == "x" * 300_000 and "lock object" in errors[1].held
    assert "x [...] x" in errors[3].strerror
    assert repr(exited.exception()) == "SystemExit(3)"


def test_a_group_keeps_its_members_and_a_long_message_leaves_the_error_line_its_start(mulligan, client):
    def fail(is_group):
        error = ValueError("diverged\n" + "advice " * 900)
        error.held = threading.Lock()
        raise ExceptionGroup("both", [KeyError(1), error]) if is_group else error

    with Executor(job_set_id="wordy", memory="64Mi") as executor:
        group, _ = executor.submit(fail, True), executor.submit(fail, False)
    assert list(map(type, group.exception().exceptions)) == [KeyError, ValueError]
    failed = until(lambda: client.list_jobs(job_set_id="wordy", state="failed"), lambda jobs: len(jobs) == 2)
    assert sorted(each.error[:20] for each in failed) == ["ExceptionGroup: both", "ValueError: diverged"]


SCRIPT = """
import dataclasses, enum, functools, multiprocessing, os, pickle, sys
from mulligan.client import Executor

CALLS = []

@dataclasses.dataclass
class Point:
    x: int
    class Kind(enum.Enum):
        ODD = 1
    def note(self):
        CALLS.append(self.x)
    @functools.cached_property
    def twice(self):
        return times_two(self.x)

@functools.lru_cache(maxsize=9)
def times_two(x):
    return x and times_two.step + times_two(x - 1)

times_two.step = 2

class OnlyAnArgument(Exception):
    pass

def double(point):
    return Point(point.twice)

def work(method, function):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.map(double, [Point(1)]) + pool.map(function, [Point(2)])

def again(value):
    if not (child := os.fork()):
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    return pickle.loads(pickle.dumps(value))

if __name__ == "__main__":
    with Executor(memory="256Mi") as executor:
        pools = [executor.submit(work, each, double) for each in ("fork", "spawn", "forkserver")]
        sent = [Point(3), Point.Kind.ODD, double, times_two, OnlyAnArgument, Point(os.urandom(99_000))]
        assert list(executor.map(again, sent)) == sent
        assert [each.result() for each in pools] == [[Point(2), Point(4)]] * 3
    pools[0].result()[0].note()
    print(CALLS)
"""


def test_a_function_pickles_its_scripts_classes_and_they_come_back_as_the_scripts_own(mulligan, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, script], env=mulligan.env, capture_output=True, text=True, timeout=90
    )
    assert done.stdout == "[2]\n", done.stderr


def test_a_call_that_runs_out_of_memory_is_grown_and_one_that_dies_fails(mulligan):
    def hungry():
        ballast = b"x" * (70 << 20)
        time.sleep(0.7)
        return len(ballast), int(os.environ["MULLIGAN_MEMORY_BYTES"])

    mulligan("apply", "-f", mulligan.file(HARD_LIMIT | {"name": "hard"}))
    with Executor(memory="64Mi", retry_policy="hard") as executor:
        grown, dead, silent = (
            executor.submit(hungry),
            executor.submit(os._exit, 3),
            executor.submit(os._exit, 0),
        )
    assert grown.result() == (70 << 20, 128 << 20)
    assert isinstance(dead.exception(), JobFailedError) and dead.exception().record.attempts[0].exit_code == 3
    assert "without giving back a value" in str(silent.exception())


def test_large_calls_and_values_go_through_the_store_beside_the_inputs(mulligan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/mine.py").write_text("SUFFIX = b'!'")
    data = os.urandom(300_000)
    with Executor(inputs=["src"], working_dir="src", init=["test -f mine.py"]) as executor:
        values = executor.map(lambda each: each + __import__("mine").SUFFIX, [data, b"small"])
        assert list(values) == [data + b"!", b"small!"]


def test_calls_that_share_a_working_directory_leave_nothing_in_it(mulligan, tmp_path):
    with Executor(working_dir=tmp_path, python=[sys.executable, "-O"]) as executor:
        future = executor.submit(
            lambda data: (Path.cwd(), sys.flags.optimize, data), data := os.urandom(99_000)
        )
    assert future.result() == (tmp_path, 1, data)
    assert list(tmp_path.iterdir()) == []


def test_without_a_store_small_calls_work_and_large_ones_say_why_not(mulligan, monkeypatch):
    monkeypatch.setattr(call_sender, "store_of", lambda *_: None)
    with Executor() as executor:
        small, large = executor.submit(bytes, 47_000), executor.submit(bytes, 50_000)
        with pytest.raises(InputError, match="over 64 KiB, and the pool has no store"):
            executor.submit(len, os.urandom(70_000))
    assert small.result() == bytes(47_000)
    assert "over 47 KiB, and the job has no store" in str(large.exception())


def test_what_cannot_travel_says_why(executor, monkeypatch):
    with pytest.raises(InputError, match=r"an argument cannot be pickled: .*lock"):
        executor.submit(print, threading.Lock())
    value, module = executor.submit(lambda: threading.Lock()), executor.submit(lambda: until)
    monkeypatch.setattr(call_sender, "python_version", lambda: "cpython 2.7")
    version = executor.submit(print)
    assert "its value cannot be pickled" in str(value.exception())
    assert "No module named 'support'" in str(module.exception()) and "`inputs`" in str(module.exception())
    assert "sent from cpython 2.7" in str(version.exception())


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"memroy": "1Gi"}, "memory"),
        ({"array": 3}, "Use `map`"),
        ({"python": ""}, "python:"),
        ({"queue": "no"}, "queue"),
    ],
)
def test_a_wrong_option_is_refused_at_once(mulligan, options, said):
    with pytest.raises(InputError, match=said):
        Executor(**options)


def test_map_is_one_packed_array_and_keeps_its_order(mulligan, client):
    with Executor(job_set_id="mapped", memory="64Mi") as executor:
        assert list(executor.map(pow, range(24), [2] * 50)) == [each**2 for each in range(24)]
        assert list(executor.map(pow, [])) == []
    listed = until(lambda: client.list_jobs(job_set_id="mapped"), lambda jobs: len(jobs) == 25)
    [array] = [each for each in listed if each.is_array]
    assert [(each.index, each.state) for each in client.results(array.id)] == [
        (n, "Succeeded") for n in range(24)
    ]


def test_a_map_that_times_out_is_cancelled(executor, tmp_path):
    values = executor.map(held_until(gate := tmp_path / "gate"), [1], timeout=0.5)
    pid = pid_at(gate)
    with pytest.raises(TimeoutError):
        next(values)
    until(lambda: not is_alive(pid))


def test_futures_end_in_any_order_with_few_long_polls_and_cancel(mulligan, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_LONG_POLLS", 1)
    with Executor() as executor:
        slow, quick = executor.submit(held_until(gate := tmp_path / "gate")), executor.submit(abs, -1)
        assert next(as_completed([slow, quick], 60)) is quick
        pid = pid_at(gate)
        assert slow.cancel() and wait([slow], 0).done == {slow}
    assert not is_alive(pid)


async def test_a_job_is_seen_to_end_behind_any_number_of_others(client, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_LONG_POLLS", 1)
    waiter = Client(client.temporal)
    slow = await waiter.submit(Job(f"until [ -e {tmp_path}/gate ]; do sleep 0.1; done"))
    holds_the_poll = asyncio.create_task(waiter.wait(slow))
    quick, array = await waiter.submit_many([Job("true"), Job("true", array=4, pack=4)])
    ids = [quick, f"{array}.2", quick]
    assert [each.id for each in await waiter.wait_many(ids, timeout=60)] == ids
    (tmp_path / "gate").touch()
    assert (await holds_the_poll).state == "Succeeded"


def test_shutdown_cancels_what_waits_and_lets_what_runs_end(mulligan, tmp_path):
    executor = Executor(cpu=4)
    running = executor.submit(held_until(gate := tmp_path / "gate"), "ran")
    pid_at(gate)
    waiting, values = executor.submit(abs, 1), executor.map(abs, range(500))
    executor.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    with pytest.raises(CancelledError):
        next(values)
    gate.touch()
    executor.shutdown()
    assert (running.result(0), waiting.cancelled()) == ("ran", True)


def test_a_sweeps_results_are_sorted_and_its_outputs_fetched(mulligan, client, tmp_path):
    script = f"""test $n != 9 -o -e {tmp_path}/fixed && echo $n > out.txt &&
        echo '{{"loss": -'$n', "note": "=1+1"}}' > $MULLIGAN_RESULT_FILE"""
    sweep = client.submit(Job(script, matrix={"n": [2, 9, 10]}, outputs=["out.txt"], memory="32Mi"))
    other = client.submit(Job("true", memory="32Mi"))
    assert [each.state for each in client.wait_many([sweep, other])] == ["Failed", "Succeeded"]
    assert list(csv.reader(io.StringIO(mulligan("results", sweep, "--csv", "--sort", "loss").stdout))) == [
        ["id", "state", "n", "loss", "note"],
        [f"{sweep}.2", "Succeeded", "10", "-10", "'=1+1"],
        [f"{sweep}.0", "Succeeded", "2", "-2", "'=1+1"],
        [f"{sweep}.1", "Failed", "9", "", ""],
    ]
    assert mulligan.json("results", sweep, "--sort", "-n")["results"][1] == {
        "id": f"{sweep}.1",
        "state": "Failed",
        "params": {"n": 9},
        "result": None,
    }
    assert "id, state, n, loss, note" in mulligan("results", sweep, "--sort", "los", status=2).stderr
    (tmp_path / "fixed").touch()
    assert until(lambda: client.retry(sweep)) == [f"{sweep}.1"]
    client.wait(sweep)
    assert [each.result["loss"] for each in client.results(sweep)] == [-2, -9, -10]
    files = client.fetch(sweep, tmp_path / "all")
    assert {file.parent.name: file.read_text() for file in files} == {"0": "2\n", "1": "9\n", "2": "10\n"}
    assert client.fetch(f"{sweep}.0", tmp_path / "one") == [tmp_path / "one/out.txt"]


def test_jobs_that_an_array_never_made_have_results_too(client):
    sweep = client.submit(Job("sleep 600", matrix={"n": [1, 2, 3]}, max_parallel=1, memory="32Mi"))
    with pytest.raises(WaitTimeoutError):
        client.wait_many([sweep], timeout=0.2)
    assert (last := client.results(sweep)[2]).state == "Queued" and last.params == {"n": 3}
    client.cancel(sweep)
    client.wait(sweep)
    assert [(each.state, each.params["n"]) for each in client.results(sweep)] == [
        ("Cancelled", n) for n in (1, 2, 3)
    ]
