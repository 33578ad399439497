"""Fetches the files that a job kept."""

from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import OnProgress, receive
from mulligan.client.internal.pool.client import PoolClient
from mulligan.engine.attempt.messages import Outputs
from mulligan.engine.errors import InputError


async def fetch_outputs(
    pool: PoolClient, outputs: Outputs, folder: Path, on_progress: OnProgress | None = None
) -> list[Path]:
    """`pool` is the job's own. Files of the same names are replaced, and others are left alone."""
    store = Store(outputs.store, pool.client.namespace, pool.name)
    try:
        listed = await receive(store, outputs.digest, full_path(folder), on_progress)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}.") from None
    return [folder / each.path for each in listed.files]
