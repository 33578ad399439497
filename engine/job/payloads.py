"""Keeps what a job sends to Temporal within its limits: 2 MiB a payload, and 4 MiB a workflow task."""

from collections.abc import Callable

from mulligan.engine import names
from mulligan.engine.attempt.tokens import is_token
from mulligan.engine.job.envelope import Envelope, Progress
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.model import json_bytes
from mulligan.engine.retry.plan import Decision, Plan
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Problem
from mulligan.engine.words import shortened

MOST_ENVELOPE_BYTES = 1 << 20
MOST_GANG_BYTES = 4 << 20
# The least and the most that a call to a node takes besides the job. The most allows for the longest names.
CALL_BYTES, _MOST_CALL_BYTES = 600, 4_000
# Half of what the server takes from one workflow task, since a codec may add to each payload.
_CALL_BYTES_A_TASK = 2 << 20
# The limit on an envelope with its progress. The rest of a payload is for one more attempt and the result.
MOST_CARRIED_BYTES = 1_700_000
# MySQL's index holds 64 KiB of a memo, which may also list predecessors and followers.
MOST_MEMO_BYTES = 16_000
_NOTE = "This record is cut short. A control worker can give the whole."


def _sent_bytes(spec: JobSpec) -> int:
    """Measure a spec without its defaults, so that a new field does not change its size."""
    return len(spec.model_dump_json(exclude_defaults=True, exclude={"states_memory", "states_name"}).encode())


def calls_a_task(spec: JobSpec, signature: str | None = None) -> int:
    """Return how many calls to nodes a job may make in one workflow task. Stored histories depend on this."""
    # A token may hold the whole spec again.
    token = len(signature) if signature and is_token(signature) else 0
    return _CALL_BYTES_A_TASK // (_sent_bytes(spec) + token + _MOST_CALL_BYTES)


def size_problem(envelope: Envelope) -> Problem | None:
    """Check a new job's size. This is no validator, because a stored envelope must still open."""
    spec = envelope.spec
    # A job that waits carries its predecessors twice.
    if (size := json_bytes(envelope) + json_bytes(envelope.predecessors)) > MOST_ENVELOPE_BYTES:
        return Problem(
            (), f"the input takes {size // 1024} KiB, over the limit of 1 MiB. Move data to files."
        )
    if spec.replicas == 1:
        return None
    each = _sent_bytes(spec) + json_bytes([spec.resources, envelope.signature, envelope.caller]) + CALL_BYTES
    if each * spec.replicas <= MOST_GANG_BYTES:
        return None
    return Problem(
        ("replicas",),
        f"each replica is sent the whole job, and {spec.replicas} times {each // 1024} KiB is over the limit "
        f"of 4 MiB. Move data to files, or use at most {MOST_GANG_BYTES // each} replicas.",
    )


def excess_bytes(envelope: Envelope, progress: Progress) -> int:
    """Return how far the input of the job's next run would be over the limit. Negative if it has room."""
    return json_bytes(envelope.but(progress=progress)) - MOST_CARRIED_BYTES


def trimmed(record: JobRecord, excess: int) -> JobRecord:
    """Drop the texts and replicas of the oldest attempts, to save `excess` bytes. The last stays whole."""
    if excess <= 0:
        return record
    attempts = list(record.attempts)
    for position, attempt in enumerate(record.attempts[:-1]):
        bare = attempt.but(message=None, error=None, memory_reason=None, replicas=None, scratch=None)
        if excess > 0 and bare != attempt:
            attempts[position] = bare
            excess -= json_bytes(attempt) - json_bytes(attempts[position])
    return record.but(attempts=tuple(attempts))


def within_bounds(
    envelope: Envelope, progress: Progress, plan: Plan, may_fail: Callable[[], bool]
) -> tuple[JobRecord, Plan]:
    """Make room in the record for the attempt that the plan calls for, or else fail the job.

    Trimming changes no command. Failing does, so `may_fail` is asked then, and only then.
    """
    excess = excess_bytes(envelope, progress)
    record = trimmed(progress.record, excess)
    goes_on = plan.decision in (Decision.RETRY, Decision.REQUEUE)
    if goes_on and excess > 0 and excess_bytes(envelope, progress.but(record=record)) > 0 and may_fail():
        return record, plan.but(
            decision=Decision.FAIL_GLOBAL_LIMIT, delay=None, message=record_is_full(record)
        )
    return record, plan


def record_is_full(record: JobRecord) -> str:
    return (
        f"Its record of {len(record.attempts)} attempts is as large as Temporal can store. "
        "Submit it as a new job."
    )


def record_memo(record: Record) -> dict[str, object]:
    """Return the memo for a record. A large record is cut short, and read only if no worker answers."""
    if json_bytes(record) <= MOST_MEMO_BYTES or not isinstance(record, JobRecord):
        return {names.RECORD_MEMO: record}
    brief = record.but(message=f"{shortened(record.message, 500)} {_NOTE}" if record.message else _NOTE)
    if isinstance(brief, PackRecord):
        brief = brief.but(runs=())
    brief = trimmed(brief, json_bytes(brief) - MOST_MEMO_BYTES)
    if json_bytes(brief) > MOST_MEMO_BYTES:
        brief = brief.but(attempts=(), params=None, spellings=None)
    return {names.RECORD_MEMO: brief, names.RECORD_IS_CUT_MEMO: True}
