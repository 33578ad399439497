"""Finds Temporal's UI."""

import os
from urllib.parse import quote

from temporalio.client import Client

from mulligan.activities.node.dirs import mulligan_home
from mulligan.client.internal.pool.connection import address_of
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.errors import InputError

UI_VARIABLE = "MULLIGAN_UI_URL"


def workflows_url(client: Client) -> str:
    """Return the address of the list of workflows. A workflow's own adds its id."""
    return f"{_ui_of(address_of(client))}/namespaces/{quote(client.namespace, safe='')}/workflows"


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
