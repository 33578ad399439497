"""Who is asking, and the guard against acting on another person's work by accident."""

import getpass
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from temporalio.client import Client

from mulligan.activities.tasks import for_each
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.activities.temporal.stored_config import read_config
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.key_files import fleet_key_file, read_key_file
from mulligan.client.internal.pool.keys import account_on
from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.job.people import user_of
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.config import Change
from mulligan.engine.words import count


def this_person() -> str:
    """Name this user: by the account of their own key if they have one, so that any machine agrees.

    A job acts for its owner, whichever account runs it.
    """
    if owner := os.environ.get("MULLIGAN_OWNER"):
        return as_name(owner)
    user = str(os.getuid())
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    with suppress(InputError):
        user = ((file := fleet_key_file()) and read_key_file(file).account) or user
    return as_name(f"{user}@{socket.gethostname()}")


async def require_own(client: Client, job_ids: Sequence[str], how_to_force: str = "--force") -> None:
    """Refuse to act on another person's job, if the settings of that job's own pool protect it."""
    protected: dict[str, bool] = {}

    async def owner_if_protected(job_id: str) -> str | None:
        if not (found := await rpc.describe(client, job_id)):
            parts = names.split_index_id(job_id)
            return await owner_if_protected(parts[0]) if parts else None
        owner: str | None = await found.memo_value(names.SUBMITTER_MEMO, None)
        if user_of(owner) == me or not (pool := found.typed_search_attributes.get(search_attributes.POOL)):
            return None
        if pool not in protected:
            protected[pool] = (await read_config(client, pool)).settings.protect_others_jobs
        if not protected[pool]:
            return None
        # What another program started is nobody's, though its array's jobs name that program.
        envelope = await envelope_of(client, job_id)
        if envelope.array and await rpc.describe(client, envelope.array):
            envelope = await envelope_of(client, envelope.array)
        return envelope.submitted_by

    me = user_of(this_person())
    owners = zip(job_ids, await for_each(job_ids, owner_if_protected), strict=True)
    if others := {job: owner for job, owner in owners if owner and user_of(owner) != me}:
        job, owner = next(iter(others.items()))
        more = f", and {count(len(others) - 1, 'other job')} to others than you" if len(others) > 1 else ""
        raise InputError(
            f"{job} belongs to {owner}{more}. Nothing was changed. To go ahead, add {how_to_force}."
        )


async def change_config(pool: PoolClient, change: Change) -> None:
    """Change the configuration. With a person's key, leave alone what everyone's jobs depend on."""
    if account_on(pool):
        config = await pool.config()
        if config.settings.protect_others_jobs and (shared := config.shared_part_changed_by(change)):
            raise InputError(
                f"changing {shared} would affect everyone's jobs, so it takes the shared key. "
                "Nothing was changed. Ask an operator."
            )
    await pool.change(change)
