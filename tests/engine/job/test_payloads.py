"""What jobs and arrays send to Temporal, at their size limits, in four-byte characters and JSON escapes."""

import random

import pytest

from mulligan.client.internal.submit.signing import signed_submissions
from mulligan.engine.array.instructions import RetryJobs
from mulligan.engine.array.machine import ArrayMachine
from mulligan.engine.attempt.messages import Outcome
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope, UnpackedIndices, open_input
from mulligan.engine.job.initial_state import first_params, first_record
from mulligan.engine.job.instructions import Finish, Wait
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.job.payloads import MOST_ENVELOPE_BYTES, size_problem
from mulligan.engine.job.record import Attempt
from mulligan.engine.model import json_bytes
from mulligan.engine.pool.messages import Grant
from mulligan.engine.retry.failure import Ending, Failure
from mulligan.engine.scheduling.bookings import Placement
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Change, Config
from mulligan.engine.spec.job import MOST_SPEC_BYTES, JobSpec
from mulligan.engine.spec.source import Origin

PAYLOAD = 2 << 20


def text(chance, length):
    return "".join(chance.choices('😀😀"\\\x01', k=length))


def spec_of(size, **fields):
    """Of that many bytes as JSON without its defaults, which is what the limits count."""
    missing = size - len(
        JobSpec(command="x", env={"V": "v"}, **fields).model_dump_json(exclude_defaults=True)
    )
    return JobSpec(command="x", env={"V": "v" + "😀" * (missing // 4) + "v" * (missing % 4)}, **fields)


def largest_envelope(**fields):
    envelope = Envelope(spec=spec_of(MOST_SPEC_BYTES, **fields), caller="")
    envelope = envelope.but(caller="😀" * ((MOST_ENVELOPE_BYTES - json_bytes(envelope) - 2) // 4))
    assert size_problem(envelope) is None
    return envelope


def settle(job):
    while not isinstance(job.step(0), Wait | Finish):
        pass


def attempt(job, outcome, replicas=1):
    settle(job)
    placements, number = (Placement("n" * 100),) * replicas, len(job.record.attempts) + 1
    job.handle(Grant(job="j", attempt=number, placements=placements, agents=("",) * replicas, first_address="", memory=1, config_version=0, node_lost_after=600), 0)  # fmt: skip
    settle(job)
    for rank in range(replicas):
        job.handle_outcome(rank, outcome, 1)


def drained(hint=None):
    return Outcome(ending=Ending.DRAINED, failure=Failure(category="internal", hint=hint))


def after_attempts(envelope, number, *more):
    attempts = tuple(Attempt(number=each + 1, node="n" * 100, memory_bytes=1) for each in range(number))
    progress = JobMachine("j", envelope, 0).progress
    progress = progress.but(record=first_record("j", envelope, 0).but(attempts=attempts))
    assert progress.params == first_params(envelope)
    return JobMachine("j", envelope.but(progress=progress), 0, *more)


@pytest.mark.parametrize("seed", range(3))
def test_a_record_loses_its_oldest_texts_before_it_outgrows_a_payload(seed):
    chance, envelope = random.Random(seed), largest_envelope()
    job = JobMachine("j", envelope, 0, lambda: pytest.fail("Trimming needs no patch."))
    for _ in range(40):
        attempt(job, drained(hint := text(chance, chance.choice([7_000, 100_000]))))
        assert json_bytes(envelope.but(progress=job.progress).as_input()) < PAYLOAD
    attempt(job, Outcome(ending=Ending.EXITED, exit_code=0, result=[1e15] * 13_000))
    first, *_, last_failed, _ = job.record.attempts
    assert (job.record.state, len(job.record.attempts)) == ("Succeeded", 41)
    assert (first.message, first.decision, last_failed.message) == (None, "requeue", hint[:8_000])
    assert json_bytes(job.record) < PAYLOAD


def test_a_job_that_is_drained_without_end_fails_when_its_record_is_full():
    envelope = largest_envelope()
    job = after_attempts(envelope, 900)
    while not job.record.state.is_final:
        attempt(job, drained())
    attempts = job.record.attempts
    assert [each.decision for each in attempts[-2:]] == ["requeue", "fail_global_limit"]
    assert (job.record.reason, job.record.message) == (
        "fail_global_limit",
        f"Its record of {len(attempts)} attempts is as large as Temporal can store. Submit it as a new job.",
    )
    assert json_bytes(envelope.but(progress=job.progress).as_input()) < PAYLOAD


def test_a_history_from_before_the_bound_goes_on_with_a_full_record():
    job = after_attempts(largest_envelope(), 1_600, lambda: False)
    attempt(job, drained())
    assert (job.record.state, job.record.attempts[-1].decision) == ("Queued", "requeue")


@pytest.mark.parametrize("replicas", [17, 32, 256])
def test_a_gang_is_refused_only_if_its_calls_together_pass_the_limit(replicas):
    def envelope_of(size):
        return Envelope(spec=spec_of(size, replicas=replicas))

    share = (4 << 20) // replicas
    assert size_problem(envelope_of(share - 1_000)) is None
    with pytest.raises(InputError, match=f"over the limit of 4 MiB.* at most {replicas - 1} replicas"):
        signed_submissions("default", [(envelope_of(share - 650).spec, Origin())])
    assert open_input([envelope_of(share).as_input()], "JobWorkflow").spec.replicas == replicas


def test_a_job_that_passes_its_limit_once_it_has_a_set_is_refused_before_it_is_sent():
    with pytest.raises(InputError, match="over the limit of 256 KiB"):
        signed_submissions("default", [(spec_of(MOST_SPEC_BYTES), Origin())])


def test_the_largest_job_of_a_file_is_accepted_and_a_larger_foreign_input_is_not():
    ids = tuple(f"{each:035}" for each in range(10_000))
    spec = spec_of(MOST_SPEC_BYTES).but(pod={"k": "😀" * (MOST_SPEC_BYTES // 4 - 5)})
    assert size_problem(Envelope(spec=spec, followers=ids, predecessors=ids[:1_000])) is None
    problem = size_problem(Envelope(spec=JobSpec(command="x"), predecessors=ids * 2))
    assert problem.message == "the input takes 1485 KiB, over the limit of 1 MiB. Move data to files."


def test_an_array_carries_nearly_a_million_retries_over_beside_its_largest_other_state():
    envelope = largest_envelope(array=1_000_000, max_parallel=10_000)
    retries = tuple(sorted(random.Random(1).sample(range(900_000), 800_000)))
    progress = ArrayMachine("a", envelope, 0).continuation().array_progress
    assert not progress.retry_bitmap
    progress = progress.but(
        record=progress.record.but(started=1_000_000),
        retries=retries,
        unfinished=tuple(range(990_000, 999_900)),
        unpacked=tuple(
            UnpackedIndices(pack=at, indices=tuple(range(at, at + 5))) for at in range(900_000, 951_000, 5)
        ),
    )
    carried = ArrayMachine("a", envelope.but(array_progress=progress), 0).continuation().as_input()
    assert json_bytes(carried) < PAYLOAD
    array = ArrayMachine("a", open_input([carried], "ArrayWorkflow"), 0)
    assert array.final_record().failed == 800_000
    assert array.step(0) == RetryJobs(jobs=tuple(f"a.{each}" for each in retries[:100]), failed_by=0)


def test_earlier_categories_are_kept_by_their_bytes():
    config = Config()
    for version in range(6):
        rule = {"onExitCodes": {"operator": "In", "values": [version + 1]}, "hint": "😀" * 500}
        categories = [{"name": f"c{each}", "rules": [rule] * 20} for each in range(10)]
        config = config.changed(Change(categories=ErrorCategories(categories=categories)))
    assert list(config.earlier_categories) == [5]
    assert json_bytes(config) < 1 << 20
