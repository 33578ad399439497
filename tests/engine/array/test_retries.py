from mulligan.engine.array.indices import RetryIndices
from mulligan.engine.array.machine import ArrayMachine, reopened
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.retry.manual import Overrides
from mulligan.engine.spec.job import JobSpec


def test_each_retry_keeps_its_own_overrides_through_continue_as_new():
    envelope = Envelope(spec=JobSpec(command="x", array=3))
    ended = ArrayMachine("a", envelope, 0).record.but(started=3, failed=3)
    array = ArrayMachine("a", envelope.but(array_progress=reopened(ended)), 0)
    more, longer = Overrides(memory=1 << 30), Overrides(time_limit=5)
    for index, overrides in enumerate([more, None, longer]):
        array.handle_retry(RetryIndices(indices=(index,), failed_by=1, overrides=overrides))
    retries = ArrayMachine("a", Envelope.model_validate(array.continuation().as_input()), 0).step(0)
    assert (retries.jobs, retries.overrides) == (("a.0", "a.1", "a.2"), {"a.0": more, "a.2": longer})
