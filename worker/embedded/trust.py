"""Gives the embedded stack its key, and vouches once for the jobs that are older than signing."""

from temporalio.client import Client

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.trust import Trust
from mulligan.activities.store.drafts import sync_with_folders
from mulligan.activities.tasks import for_each, logging_failures
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.client.internal.pool.key_files import read_shared_key, stack_key_file, write_new_shared_key
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine import names
from mulligan.engine.attempt.signature import fingerprint
from mulligan.engine.errors import InputError
from mulligan.engine.model import moment, timestamp


async def establish_trust(client: Client, files: StackFiles, started_at: float) -> Trust:
    if not files.key.exists():
        write_new_shared_key(files.key)
    if not files.vouched.exists():
        write_json(files.vouched, await _unfinished_before(client, started_at))
    files.make_private()
    # After a power cut, those jobs would not run without it.
    sync_with_folders(files.vouched)
    return trust_of(files)


def trust_of(files: StackFiles) -> Trust:
    return Trust(read_shared_key(stack_key_file(files)), frozenset(read_json(files.vouched) or ()))


async def _unfinished_before(client: Client, started_at: float) -> list[str]:
    """Fingerprint the earlier jobs that are running, or have failed, since `retry` may run those again."""

    async def fingerprint_of(job: str) -> str | None:
        with logging_failures(f"Job {job} cannot be vouched for", InputError):
            return fingerprint(job, await envelope_of(client, job))
        return None

    query = (
        f"WorkflowType IN ('{names.JOB_WORKFLOW}', '{names.ARRAY_WORKFLOW}') "
        f"AND ExecutionStatus IN ('Running', 'Failed') AND StartTime < '{timestamp(moment(started_at))}'"
    )
    jobs = {found.id async for found in client.list_workflows(query)}
    return sorted(set(filter(None, await for_each(jobs, fingerprint_of))))
