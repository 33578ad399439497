"""The record of an index that has no workflow of its own, made from its pack's."""

from mulligan.engine import names
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.machine import JobMachine
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State


def index_record(envelope: Envelope, pack: PackRecord, position: int) -> JobRecord:
    assert envelope.array
    index, state = envelope.spec.index_ranges[position], pack.state_of(position)
    run = pack.run_of(position) if pack.attempts_of(position) else None
    alone = envelope.but(pack=None, progress=None, index=index, packed_run=run)
    record = JobMachine(names.index_id(envelope.array, index), alone, 0).record.but(priority=pack.priority)
    if state is State.CANCELLED:
        by = pack.cancelled.cancellers.get(position) or pack.cancelled_by
        return record.but(state=state, message=None, cancelled_by=by)
    if run or pack.is_unpacked(position):
        return record
    if state is State.RUNNING and pack.notes:
        attempt = pack.attempts[-1].but(number=1, started_at=pack.notes.running_since)
        return record.but(state=state, attempts=(attempt,))
    note = f"It waits for its turn in the pack {pack.id}."
    if not pack.notes:
        note = f"It is in the pack {pack.id}, which reports its indices when it ends."
    return record.but(state=state, message=note, waits_for="pack")
