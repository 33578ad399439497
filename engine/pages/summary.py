"""The one line that stands for a job or an array in the UI's lists."""

from mulligan.engine.job.envelope import Envelope
from mulligan.engine.pages.markdown import text
from mulligan.engine.spec.quantities import CPU, MEMORY, describe_amount
from mulligan.engine.words import count


def job_summary(envelope: Envelope) -> str:
    spec = envelope.spec
    name = text(spec.name) + ("" if envelope.index is None else f", index {envelope.index},")
    what = f"{count(spec.array or 0, 'job')} of " if envelope.is_array else ""
    if pack := envelope.pack:
        what = f"a pack of indices {pack.first} to {pack.first + pack.count - 1}, with "
    gang = f"{spec.replicas} replicas of " if spec.replicas > 1 else ""
    size = " and ".join(describe_amount(each, spec.resources[each]) for each in (CPU, MEMORY))
    return f"{name} in queue {text(spec.queue)}: {what}{gang}{size}"
