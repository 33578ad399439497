"""Reads `--webhook`. What was written may be the URL itself, so no error repeats it."""

import os
import re
from collections.abc import Iterable

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.options import Secret
from mulligan.cli.args.server_flags import secret_from
from mulligan.cli.render.terminal import warn
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.errors import InputError
from mulligan.engine.spec.queue import MOST_WEBHOOKS, WEBHOOK_NAME
from mulligan.worker.embedded.up_clients import present_clients

_FLAG = re.compile(rf"({WEBHOOK_NAME})=(file:(?!.*://).+|env:\w+)")
_URL = re.compile(r"https?://[^\s/]+\S*", re.IGNORECASE)


def webhook_urls(flags: list[str] | None) -> dict[str, Secret]:
    """Read the webhooks' URLs. A variable that holds one leaves our environment, lest jobs inherit it."""
    sources = dict(map(_name_and_source, flags or ()))
    if len(sources) > MOST_WEBHOOKS:
        raise InputError(f"--webhook: a control worker takes at most {MOST_WEBHOOKS}.")
    urls = {name: secret_from("--webhook", name, source) for name, source in sources.items()}
    for name, source in sources.items():
        if not _URL.fullmatch(urls[name].read().strip()):
            raise InputError(
                f"--webhook {name}: {source} should hold one http:// or https:// URL, and no more."
            )
        if source.startswith("env:"):
            os.environ.pop(source.removeprefix("env:"), None)
    return urls


def _name_and_source(flag: str) -> tuple[str, str]:
    if not (parts := _FLAG.fullmatch(flag)):
        raise InputError(
            "--webhook: write NAME=file:PATH or NAME=env:VARIABLE, and keep the URL there. "
            "A name has up to 40 letters, digits, '-' and '_'."
        )
    return parts[1], parts[2]


def warn_of_missing_urls(pool: str, webhooks: Iterable[str | None]) -> None:
    """Say in the terminal what the embedded stack's control worker says only in its log."""
    requests = [each.request for each in present_clients(StackFiles(mulligan_home()))]
    given = {name for each in requests if each.pool == pool for name in each.webhooks}
    for name in sorted(set(filter(None, webhooks)) - given):
        warn(f"webhook {name} has no URL, so nobody is told. Give `up` or `run` --webhook {name}=file:PATH.")
