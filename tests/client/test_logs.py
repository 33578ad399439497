from unittest.mock import AsyncMock

from mulligan.activities.node.logs import LOG_CHUNK_BYTES
from mulligan.client.internal.jobs import logs
from mulligan.engine.attempt.node_queries import LogChunk
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.initial_state import first_record
from mulligan.engine.job.record import Attempt
from mulligan.engine.spec.job import JobSpec


async def test_reading_a_log_ends_though_its_job_keeps_printing(monkeypatch):
    pieces = [bytes(LOG_CHUNK_BYTES), *[b"tick"] * 9]
    monkeypatch.setattr(
        logs,
        "fetch_chunk",
        AsyncMock(side_effect=[LogChunk(found=True, data=each, switches=[]) for each in pieces]),
    )
    monkeypatch.setattr(logs, "store_of", AsyncMock())
    jobs = AsyncMock()
    jobs.pool_of.return_value.name = "default"
    record = first_record("j", Envelope(spec=JobSpec(command="x")), 0)
    record = record.but(attempts=(Attempt(number=1, node="a", memory_bytes=1, start_window_seconds=1),))
    assert [each.data async for each in logs.read_log(jobs, record, 1, 0, follow=False)] == pieces[:2]
