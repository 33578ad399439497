"""Finds Temporal's UI."""

import os
from urllib.parse import quote

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.temporal import rpc
from mulligan.client.internal.jobs.client import JobClient
from mulligan.client.internal.pool.connection import address_of
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.errors import InputError

UI_VARIABLE = "MULLIGAN_UI_URL"


async def ui_url(jobs: JobClient, job_id: str | None) -> str:
    """Return the address of a job, or of all. An index with no workflow leads to its pack, or its array."""
    client = jobs.pool.client
    url = f"{_ui_of(address_of(client))}/namespaces/{quote(client.namespace, safe='')}/workflows"
    if job_id is None:
        return url
    await jobs.require(job_id)
    if not await rpc.describe(client, job_id):
        job_id = await jobs.pack_of(job_id) or job_id.rpartition(".")[0]
    return f"{url}/{quote(job_id, safe='')}"


def _ui_of(server: str) -> str:
    stack = StackFiles(mulligan_home()).running_at()
    if stack and stack.address == server:
        return stack.ui
    if (files := StackFiles(mulligan_home())).is_at(server):
        raise InputError(f"the stack runs on {files.other_host()}, and its UI is open only there.")
    if not (url := os.environ.get(UI_VARIABLE, "")).startswith(("http://", "https://")):
        cause = f"{UI_VARIABLE} is {url!r}" if url else f"Temporal at {server} does not tell where its UI is"
        raise InputError(f"{cause}. Set {UI_VARIABLE} to the UI's address, such as http://temporal:8080.")
    return url.rstrip("/")
