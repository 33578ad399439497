"""Ties jobs to predecessors that were submitted before them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from temporalio.client import Client

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.documents.dependency_graph import Written, earlier_ids, unknown_predecessor
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.spec.source import Problem

# More than a job has room for.
_MOST_ANNOUNCED = 2_000


async def require_predecessors(client: Client, jobs: Sequence[Written]) -> None:
    named = earlier_ids(jobs)

    async def is_job(job_id: str) -> bool:
        found = await rpc.describe(client, job_id) if len(job_id.encode()) <= 255 else None
        return bool(found and found.workflow_type in (names.JOB_WORKFLOW, names.ARRAY_WORKFLOW))

    async def require(job_id: str) -> None:
        job, field = named[job_id]
        is_member = names.split_index_id(job_id) or names.is_pack_id(job_id)
        if is_member and await is_job(array := job_id.rpartition(".")[0]):
            message = f"a job can wait only for an array as a whole. Write {array}."
            raise InputError(job[1].explain(Problem((field,), message)))
        if not await is_job(job_id):
            raise unknown_predecessor(job_id, job, field, jobs)

    await for_each(named, require)


async def announce_followers(client: Client, envelopes: Mapping[str, Envelope]) -> None:
    """Tell predecessors of followers before those start. A first check sees any that ends too soon."""
    followers: dict[str, list[str]] = defaultdict(list)
    for job_id, envelope in envelopes.items():
        for predecessor in envelope.earlier_predecessors:
            followers[predecessor].append(job_id)

    async def announce(job_id: str) -> None:
        handle = client.get_workflow_handle(job_id)
        await rpc.if_open(handle.signal(names.ADD_FOLLOWERS_SIGNAL, followers[job_id][:_MOST_ANNOUNCED]))

    await for_each(followers, announce)
