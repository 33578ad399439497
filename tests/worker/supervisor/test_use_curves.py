import os
import sys
import time

import pytest

from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.node.files.use_files import curve_file, gpu_file
from mulligan.activities.node.kept_use import read_kept_use
from support.specs import MI
from support.waiting import until


def python(code):
    return [sys.executable, "-S", "-c", f"import os, time\n{code}"]


def after_samples(path, seconds):
    """Code that waits until the curve has come so far."""
    return (
        f"import json\nwhile not os.path.exists({str(curve_file(path))!r}) or "
        f"json.load(open({str(curve_file(path))!r}))['latest'][0] < {seconds}: time.sleep(0.02)\n"
    )


def test_a_brief_attempt_leaves_no_curve(attempt):
    result = attempt.start("true").result()
    assert result["finished_at"] - result["started_at"] >= 1 or not curve_file(attempt.path).exists()


def test_a_running_attempt_shows_its_memory_cpu_and_gpu_and_its_log_gets_the_curve_at_the_end(attempt):
    logs = attempt.path / "shared"
    # The busy child has ended by the time that the memory is held.
    code = (
        "if not os.fork():\n while time.process_time() < 0.4: pass\n os._exit(0)\n"
        "os.wait(); held = b'x' * (100 << 20)\nwhile not os.path.exists('go'): time.sleep(0.02)"
    )
    env = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": "1"}
    attempt.start(python(code), memory=300 * MI, log_dir=str(logs), env=env)

    def look():
        write_json(gpu_file(attempt.path), [time.monotonic(), "0, GPU-a, 5, 9, T4\n1, GPU-b, 80, 700, T4\n"])
        return (kept := read_kept_use(attempt.path)) and kept.current(0)

    use = until(look, lambda use: use and use.memory_bytes > 100 * MI and use.gpu)
    assert use.memory_bytes < 115 * MI
    assert (use.limit_bytes, use.booked_bytes) == (300 * MI, 300 * MI)
    assert (use.gpu, use.gpu_memory_bytes) == (0.8, 700 * MI)
    assert use.cpu_seconds >= 0.38
    assert not curve_file(logs).exists()
    (attempt.path / "go").touch()
    result, kept = attempt.result(), read_kept_use(logs)
    assert not kept.is_current
    assert max(each.memory_bytes for each in kept.stretches) == result["peak_memory"]
    starts = [0, *(each.seconds for each in kept.stretches)]
    area = sum(each.cpu * (each.seconds - start) for each, start in zip(kept.stretches, starts, strict=False))
    assert area == pytest.approx(result["cpu_seconds"], abs=0.05)


@pytest.mark.parametrize(
    ("unseen", "least", "most"),
    [
        ("held = b'x' * (150 << 20); del held", 140, 170),
        (
            "m = mmap.mmap(os.open('data', os.O_RDONLY), 0, prot=mmap.PROT_READ); m.find(b'y'); m.close()",
            0,
            40,
        ),
    ],
    ids=["memory", "a mapped file"],
)
def test_a_spike_between_two_samples_is_in_the_peak_while_the_attempt_runs(attempt, unseen, least, most):
    (attempt.path / "data").write_bytes(b"x" * (150 * MI))
    # The supervisor samples nothing while it is stopped.
    code = (
        f"import mmap, signal\n{after_samples(attempt.path, 1)}"
        f"os.kill(os.getppid(), signal.SIGSTOP)\n{unseen}\nos.kill(os.getppid(), signal.SIGCONT)\n"
        "open('spiked', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    )
    attempt.start(python(code), memory=400 * MI)
    until((attempt.path / "spiked").exists)
    spiked_at = time.time()
    kept = until(lambda: read_kept_use(attempt.path), lambda kept: kept.at > spiked_at + 1)
    assert least * MI <= kept.current(0).peak_memory_bytes <= most * MI
    (attempt.path / "go").touch()
    assert least * MI <= attempt.result()["peak_memory"] <= most * MI


def test_the_curve_of_an_attempt_that_ran_out_ends_at_its_peak(attempt):
    code = after_samples(attempt.path, 1) + "held = b'x' * (200 << 20); time.sleep(60)"
    result = attempt.start(python(code)).result()
    assert result["ending"] == "oom"
    assert read_kept_use(attempt.path).stretches[-1].memory_bytes == result["peak_memory"] >= 64 * MI


def test_an_attempt_ends_though_the_copy_of_its_curve_hangs(attempt):
    logs = attempt.path / "shared"
    logs.mkdir()
    os.mkfifo(logs / "use.json.draft")
    attempt.start(python(after_samples(attempt.path, 1)), log_dir=str(logs))
    assert attempt.ending() == ("exited", 0)
    assert read_kept_use(attempt.path).has_ended
