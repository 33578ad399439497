"""How a cancelled job's record is kept in its workflow's memo, of which MySQL's index holds 64 KiB."""

from mulligan.engine import names
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.payloads import trimmed
from mulligan.engine.job.record import JobRecord, Record
from mulligan.engine.model import json_bytes
from mulligan.engine.words import shortened

# The memo may hold as much again for the job's predecessors, and for its followers.
MOST_MEMO_BYTES = 16_000
_NOTE = "This record is cut short. A control worker can give the whole."


def record_memo(record: Record) -> dict[str, object]:
    """Return the memo for a record. A large record is cut short, and read only if no worker answers."""
    if json_bytes(record) <= MOST_MEMO_BYTES or not isinstance(record, JobRecord):
        return {names.RECORD_MEMO: record}
    brief = record.but(message=f"{shortened(record.message, 500)} {_NOTE}" if record.message else _NOTE)
    if isinstance(brief, PackRecord):
        brief = brief.but(runs=())
    brief = trimmed(brief, json_bytes(brief) - MOST_MEMO_BYTES)
    if json_bytes(brief) > MOST_MEMO_BYTES:
        brief = brief.but(attempts=(), params=None)
    return {names.RECORD_MEMO: brief, names.RECORD_IS_CUT_MEMO: True}
