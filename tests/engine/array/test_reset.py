"""An array that is reset gets its jobs' reports again, before it has started them."""

import random

import pytest

from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.instructions import RetryJobs, StartIndices, StartUnpacked
from mulligan.engine.array.machine import ArrayMachine
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.instructions import Finish, Wait
from mulligan.engine.job.pack_record import IndexEnded, PackEnded
from mulligan.engine.spec.job import JobSpec


def array_of(size, *more, **fields):
    return ArrayMachine("a", Envelope(spec=JobSpec(command="x", array=size, **fields)), 0, *more)


def reports_for(instruction):
    """Every third index fails."""
    indices = instruction.unpacked.indices if isinstance(instruction, StartUnpacked) else instruction.indices
    reports = [IndexEnded(index=each, state="Succeeded" if each % 3 else "Failed") for each in indices]
    for pack in getattr(instruction, "packs", ()):
        unpacked = tuple(each for each in range(pack.first, pack.first + pack.count) if not each % 3)
        ended = PackEnded(succeeded=pack.count - len(unpacked), unpacked=unpacked)
        reports.append(IndexEnded(index=pack.first, state="Succeeded", pack=ended))
    return reports


def run(array, chance, sent, most):
    """A job that is in `sent` has closed, so starting it again does nothing."""
    live = []
    while len(sent) < most and not isinstance(instruction := array.step(0), Finish):
        if isinstance(instruction, Wait):
            sent.append(live.pop(chance.randrange(len(live))))
            array.handle_ended(sent[-1])
        else:
            live += [each for each in reports_for(instruction) if each not in sent]


@pytest.mark.parametrize("seed", range(40))
def test_an_array_that_is_reset_at_any_point_ends_with_the_true_counts(seed):
    chance, sent = random.Random(seed), []
    fields = {"max_parallel": chance.randint(1, 8), "pack": chance.choice([None, 2, 7])}
    run(array_of(30, **fields), chance, sent, chance.randint(1, 31))
    again = array_of(30, **fields)
    for report in sent:
        again.handle_ended(report)
    run(again, chance, sent, 100)
    record = again.close()
    assert (record.started, record.succeeded, record.failed, record.cancelled) == (30, 20, 10, 0)


def test_a_retried_job_counts_by_its_last_report():
    array = array_of(3)
    for index in (0, 2):
        array.handle_ended(IndexEnded(index=index, state="Failed"))
    array.handle_retry(RetryIndices(indices=(0, 2), failed_by=1))
    for index in (0, 2, 1):
        array.handle_ended(IndexEnded(index=index, state="Succeeded"))
    assert (array.step(0), array.close().succeeded, array.record.failed) == (Finish(), 3, 0)


def test_a_repeated_report_of_a_failure_does_not_undo_a_retry():
    array, failed = array_of(2), IndexEnded(index=0, state="Failed")
    array.step(0)
    array.handle_ended(failed)
    array.handle_retry(RetryIndices(indices=(0,), failed_by=1))
    array.handle_ended(failed)
    assert array.step(0) == RetryJobs(jobs=("a.0",), failed_by=1)


def test_an_array_does_not_continue_as_new_before_it_has_counted_an_early_report():
    array = array_of(3, max_parallel=1)
    array.handle_ended(IndexEnded(index=1, state="Succeeded"))
    assert array.step(0, history_is_long=True).indices == (0,)
    assert (array.record.started, array.record.succeeded) == (2, 1)


def test_a_history_from_before_early_reports_were_counted_still_starts_every_job():
    array = array_of(2, lambda: False)
    array.handle_ended(IndexEnded(index=0, state="Succeeded"))
    start = array.step(0)
    assert (type(start), start.indices) == (StartIndices, (0, 1))
