"""Finds cached work as jobs are submitted, so that those jobs wait for no node. A node finds the rest."""

from collections.abc import Container, Sequence
from functools import partial

from mulligan.activities.store.handover import find_work, key_of_work, write_note
from mulligan.activities.store.store import Store, StoredFileError
from mulligan.activities.tasks import for_each
from mulligan.client.internal.submit.submission import Submission
from mulligan.engine import names
from mulligan.engine.attempt.cache import CachedWork
from mulligan.engine.attempt.handover import HandoverError
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.model import json_bytes
from mulligan.engine.spec.producers import Producer

_MOST_BYTES = 400_000
_MOST_INDICES = 2_000


async def with_cached_work(submissions: Sequence[Submission], store: Store) -> list[Submission]:
    """Look jobs up in their order. One that is found gets its note at once, for those that follow it."""
    found = dict(enumerate(submissions))
    own = {each.id for each in submissions if not each.envelope.spec.client_id}
    for position, each in sorted(found.items(), key=lambda pair: pair[1].stage):
        spec = each.envelope.spec
        # A job that its clientId has already made must keep its own notes.
        if not spec.cache or each.schedule or spec.pack or spec.client_id:
            continue
        if not all(_is_settled(other, own) for other in (*spec.producers, *spec.cache_follows)):
            continue
        cached = await _found_of(store, each.id, each.envelope)
        found[position] = each._replace(envelope=each.envelope.but(cached=cached))
    return list(found.values())


def _is_settled(producer: Producer, own: Container[str | None]) -> bool:
    """Whether its notes are final. A new job has one only if it was found here, and else may yet fail."""
    return bool(producer.digest or producer.has_succeeded or (producer.id in own and not producer.may_fail))


async def _found_of(store: Store, job: str, envelope: Envelope) -> dict[int, CachedWork]:
    spec, room = envelope.spec, _MOST_BYTES

    async def find(index: int | None) -> CachedWork | None:
        nonlocal room
        job_id = job if index is None else names.index_id(job, index)
        try:
            work = await find_work(store, await key_of_work(store, spec, job_id, index))
        except (HandoverError, StoredFileError):
            return None
        if not work or (room := room - json_bytes(work)) < 0:
            return None
        assert envelope.submitted_at
        attempt = AttemptId(job=job_id, submitted_at=envelope.submitted_at, number=0)
        await store.run(partial(write_note, store, attempt, work.outputs, is_step=True))
        return work

    indices = (
        [spec.index_ranges[at] for at in range(min(spec.array, _MOST_INDICES))] if spec.array else [None]
    )
    return {
        index or 0: work for index, work in zip(indices, await for_each(indices, find), strict=True) if work
    }
