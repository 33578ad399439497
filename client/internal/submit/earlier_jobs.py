"""Ties jobs to predecessors that were submitted before them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from temporalio.client import Client

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.engine import names
from mulligan.engine.documents.dependency_graph import Written, earlier_ids, not_an_array, unknown_predecessor
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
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
        is_member = await is_index(job_id) or (names.is_pack_id(job_id) and await kind_of(array))
        if is_member and (await envelope_of(client, array)).spec.pack:
            message = f"a job can wait for an array with packs only as a whole. Write {array}."
            raise InputError(job[1].explain(Problem((field,), message)))
        if not ((kind := await kind_of(job_id)) or is_member):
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
