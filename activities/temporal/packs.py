"""Finds the pack that holds an index, and reads it."""

from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionStatus

from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.engine import names
from mulligan.engine.attempt.pack import possible_firsts
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.pack_record import PackRecord
from mulligan.engine.job.state import State

_QUERY_TIMEOUT = timedelta(seconds=10)


async def find_pack(client: Client, array: str, index: int) -> tuple[str, Envelope] | None:
    """Return the id and the input of the pack that an index was put in, if it has been."""
    found = await rpc.describe(client, array)
    if not found or found.workflow_type != names.ARRAY_WORKFLOW:
        return None
    spec = (await envelope_of(client, array)).spec
    if not spec.pack or (position := spec.index_ranges.position_of(index)) is None:
        return None
    for first in possible_firsts(spec.pack, position):
        if await rpc.describe(client, pack_id := names.pack_id(array, first)):
            envelope = await envelope_of(client, pack_id)
            is_inside = envelope.array == array and envelope.pack and position in envelope.pack.positions
            return (pack_id, envelope) if is_inside else None
    return None


async def read_pack(client: Client, pack_id: str) -> PackRecord:
    """Ask a pack for its record. A terminated one never knew that it had ended."""
    pack: PackRecord = await client.get_workflow_handle(pack_id).query(
        names.RECORD_QUERY, result_type=PackRecord, rpc_timeout=_QUERY_TIMEOUT
    )
    found = None if pack.state.is_final else await rpc.describe(client, pack_id)
    return (
        pack.but(state=State.CANCELLED)
        if found and found.status is WorkflowExecutionStatus.TERMINATED
        else pack
    )
