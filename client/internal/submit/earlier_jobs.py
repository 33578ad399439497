"""Ties jobs to predecessors that were submitted before them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from temporalio.client import Client

from mulligan.activities.store.handover import latest_notes, write_note
from mulligan.activities.store.store import Store, StoredFileError
from mulligan.activities.store.transfer import renew
from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.jobs.results import read_unexpired
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine import names
from mulligan.engine.attempt.handover import notes_of
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.documents.dependency_graph import Written, earlier_ids, not_an_array, unknown_predecessor
from mulligan.engine.documents.pipelines import EarlierJob
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.spec.source import Problem

# More than a job has room for.
_MOST_ANNOUNCED = 2_000


async def require_predecessors(client: Client, jobs: Sequence[Written]) -> None:
    named = earlier_ids(jobs)

    async def kind_of(job_id: str) -> str | None:
        found = await rpc.describe(client, job_id) if len(job_id.encode()) <= 255 else None
        is_job = found and found.workflow_type in (names.JOB_WORKFLOW, names.ARRAY_WORKFLOW)
        return found.workflow_type if found and is_job else None

    async def is_index(job_id: str) -> bool:
        """Whether the id is of an array's job, which may not have been made yet."""
        if not (parts := names.split_index_id(job_id)) or await kind_of(parts[0]) != names.ARRAY_WORKFLOW:
            return False
        return (await envelope_of(client, parts[0])).spec.index_ranges.position_of(parts[1]) is not None

    async def require(job_id: str) -> None:
        job, field = named[job_id]
        array = job_id.rpartition(".")[0]
        if names.is_pack_id(job_id) and await kind_of(array):
            message = f"a job cannot wait for a pack. Write {array}, or one of its indices."
            raise InputError(job[1].explain(Problem((field,), message)))
        if not ((kind := await kind_of(job_id)) or await is_index(job_id)):
            raise unknown_predecessor(job_id, job, field, jobs)
        if field == "afterEach" and kind != names.ARRAY_WORKFLOW:
            raise not_an_array(job_id, job)

    await for_each(named, require)


async def announce_followers(client: Client, envelopes: Mapping[str, Envelope]) -> None:
    """Tell predecessors of followers before those start. A first check sees any that ends too soon."""
    followers: dict[str, list[str]] = defaultdict(list)
    for job_id, envelope in envelopes.items():
        for predecessor in envelope.earlier_predecessors:
            named = predecessor.removesuffix(SAME_INDEX)
            followers[named].append(job_id if named == predecessor else job_id + SAME_INDEX)

    async def announce(job_id: str) -> None:
        handle = client.get_workflow_handle(job_id)
        await rpc.if_open(handle.signal(names.ADD_FOLLOWERS_SIGNAL, followers[job_id][:_MOST_ANNOUNCED]))

    await for_each(followers, announce)


async def earlier_producers(client: Client, jobs: Sequence[Written]) -> dict[str, EarlierJob]:
    """Read the jobs of earlier submissions whose outputs these take. They are known to exist."""

    async def read(job_id: str) -> EarlierJob:
        found = await rpc.describe(client, job_id)
        envelope = await envelope_of(client, job_id if found else job_id.rpartition(".")[0])
        spec = envelope.spec if found and envelope.is_array else envelope.spec.but(array=None, indices=None)
        return EarlierJob(spec, bool(found and search_attributes.state_of(found) is State.SUCCEEDED))

    taken = {each.name for spec, _ in jobs for each in spec.producers}
    ids = [each for each in earlier_ids(jobs) if each in taken] if taken else []
    return dict(zip(ids, await for_each(ids, read), strict=True))


async def require_outputs(
    pool: PoolClient, store: Store, jobs: Sequence[Written], earlier: Mapping[str, EarlierJob]
) -> None:
    """See that the store has what those jobs kept, with the notes that a stored job may lack."""
    for job_id, (producer, _) in earlier.items():
        origin = next(origin for spec, origin in jobs if any(each.id == job_id for each in spec.producers))
        try:
            if producer.store != store.location:
                raise StoredFileError(
                    f"they are in the store {producer.store}, and yours is {store.location}"
                )
            await _note_outputs(JobClient(pool), store, job_id)
        except StoredFileError as error:
            problem = Problem(("inputs",), f"the outputs of {job_id} cannot be had: {error}.")
            raise InputError(origin.explain(problem)) from None


async def _note_outputs(jobs: JobClient, store: Store, job_id: str) -> None:
    if (pool := await jobs.pool_of(job_id)).name != jobs.pool.name:
        raise StoredFileError(f"it ran in pool {pool.name}. Fetch them, and name the files")
    notes = await store.run(partial(latest_notes, store, job_id))

    async def note(record: JobRecord) -> None:
        for digest in record.outputs.lists if record.outputs else ():
            await renew(store, digest)
        attempt = AttemptId(job=record.id, submitted_at=record.submitted_at, number=len(record.attempts))
        await store.run(partial(write_note, store, attempt, record.outputs))

    whole = await jobs.record(job_id)
    if isinstance(whole, JobRecord) and whole.state is State.SUCCEEDED and not whole.outputs:
        raise StoredFileError("it kept no files. If they are in your folder, name them in `inputs` instead")
    ids = whole.job_ids(range(whole.started)) if isinstance(whole, ArrayRecord) else [job_id]
    unnoted = await read_unexpired([each for each in ids if notes_of(each) not in notes], jobs.one_job)
    await for_each([each for each in unnoted if each.state is State.SUCCEEDED], note)
