import json

import pytest

from mulligan.engine.attempt.gpu_use import gpu_use_in
from mulligan.engine.attempt.kept_use import KeptUse
from mulligan.engine.attempt.use_stretches import MOST_STRETCHES, Stretch, Stretches, with_peak
from mulligan.engine.job.attempt_curve import curve_of, may_have_curve, with_current_use
from mulligan.engine.job.record import Attempt, JobRecord, Replica
from mulligan.engine.model import moment
from support.specs import MI


def kept(*memory, has_ended=True):
    stretches = Stretches(Stretch(second, each, 100, 100, 0.5) for second, each in enumerate(memory, 1))
    stored = stretches.so_far(at=1000, cpu_seconds=2, has_ended=has_ended).as_stored()
    return KeptUse.model_validate_json(json.dumps(stored))


def record(seconds, **fields):
    times = {"started_at": moment(0), "finished_at": seconds and moment(seconds)}
    attempts = (Attempt(number=1, node="a", memory_bytes=100, **times, **fields),)
    state = "Succeeded" if seconds else "Running"
    return JobRecord(
        id="j", name="j", queue="q", job_set_id="s", submitted_at=moment(0), state=state, attempts=attempts
    )


def memory_of(curve):
    return [each.memory_bytes for each in curve.points]


def test_a_long_curve_stays_small_and_keeps_its_spike_its_pause_and_its_cpu_time():
    stretches = Stretches()
    for second in range(1, 20_001):
        memory = 900 if second == 7_777 else 10
        stretches.add(
            Stretch(second + 0.03, memory, 1000, 50, cpu=2 * (second % 4 == 0), paused=second == 15_000)
        )
    kept = stretches.all
    assert MOST_STRETCHES // 2 <= len(kept) <= MOST_STRETCHES
    spans = list(zip([0, *(each.seconds for each in kept)], kept, strict=False))
    assert [start < 7_777 < each.seconds for start, each in spans if each.memory_bytes == 900] == [True]
    assert [start < 15_000 < each.seconds for start, each in spans if each.paused] == [True]
    assert sum((each.seconds - start) * each.cpu for start, each in spans) == pytest.approx(10_000)
    assert Stretches(kept).all == kept


@pytest.mark.parametrize(
    ("peak", "mark", "expected"),
    [
        (55, 0, [10, 55, 10, 10]),
        (40, 0, [10, 40, 10, 10]),
        (90, 88, [10, 50, 90, 10]),
        (90, 50, [10, 50, 10, 90]),
    ],
)
def test_a_peak_between_samples_goes_where_it_is_known_to_have_been(peak, mark, expected):
    stretches = with_peak(kept(10, 50, 10, 10).stretches, peak, mark=mark, marked_at=3)
    assert [each.memory_bytes for each in stretches] == expected


def test_a_brief_attempt_gets_its_point_from_the_record_and_a_long_one_none():
    brief, long = (record(each, peak_memory_bytes=30, cpu_seconds=0.1) for each in (0.4, 60))
    assert (may_have_curve(brief, 1, 0), may_have_curve(long, 1, 0)) == (False, True)
    (point,) = curve_of(brief, 1, 0, None).points
    assert (point.seconds, point.memory_bytes, point.limit_bytes, point.cpu) == (0.4, 30, 100, 0.25)
    assert not curve_of(long, 1, 0, None).points


def test_a_curve_whose_end_was_never_written_still_reaches_the_peak():
    curve = curve_of(record(60, peak_memory_bytes=22), 1, 0, kept(10, 20, has_ended=False))
    assert (memory_of(curve), curve.points[-1].seconds) == ([10, 20, 22], 60)


def test_each_replica_is_held_to_its_own_peak():
    times = {"started_at": moment(0), "finished_at": moment(2)}
    replicas = [
        Replica(rank=rank, node="a", peak_memory_bytes=peak, **times) for rank, peak in enumerate((21, 80))
    ]
    gang = record(2, peak_memory_bytes=80, replicas=replicas)
    assert memory_of(curve_of(gang, 1, 0, kept(10, 20))) == [10, 21]


def test_a_running_gang_has_totals_only_once_every_replica_has_answered():
    gang = record(None, replicas=[Replica(rank=rank, node="a") for rank in range(2)])
    uses = [kept(10, 20).current(0), kept(70, 5).current(1)]
    totals = [with_current_use(gang, uses[:known]).attempts[0] for known in (1, 2)]
    assert [(each.peak_memory_bytes, each.cpu_seconds) for each in totals] == [(None, None), (70, 4)]


def test_an_old_sample_gives_the_peak_so_far_and_no_present_use():
    uses = (kept(70, 5, has_ended=False).as_read_at(now).current(0) for now in (1002, 1100))
    assert [(each.memory_bytes, each.peak_memory_bytes) for each in uses] == [(5, 70), (None, 70)]


ALIKE = "0, GPU-aa11, 100, 2000, NVIDIA A100\n1, GPU-bb22, 50, 1000, NVIDIA A100\n"
MIXED = ALIKE + "2, GPU-cc33, [N/A], 30, Tesla T4\n"


@pytest.mark.parametrize(
    ("answer", "env", "expected"),
    [
        (ALIKE, {"CUDA_VISIBLE_DEVICES": "0,1"}, (1.5, 3000 * MI)),
        (ALIKE, {"CUDA_VISIBLE_DEVICES": "0,1", "APPTAINERENV_CUDA_VISIBLE_DEVICES": "1"}, (0.5, 1000 * MI)),
        (ALIKE, {"CUDA_VISIBLE_DEVICES": "MIG-aa11"}, (None, None)),
        (MIXED, {"CUDA_VISIBLE_DEVICES": "GPU-bb"}, (0.5, 1000 * MI)),
        (MIXED, {"CUDA_VISIBLE_DEVICES": "1"}, (None, None)),
        (MIXED, {"CUDA_VISIBLE_DEVICES": "1,2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, (None, 1030 * MI)),
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            {"CUDA_VISIBLE_DEVICES": "0"},
            (None, None),
        ),
    ],
)
def test_gpu_use_is_of_the_jobs_own_devices_or_unknown(answer, env, expected):
    assert gpu_use_in(answer, env) == expected
