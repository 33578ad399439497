"""Connects a command to its pool."""

import os

from mulligan.adapters.slurm.client_settings import adopt_settings_of_job
from mulligan.client import BlockingClient, MulliganError, UnavailableError

KEY_HINT = (
    "A job calls as its owner, so its account must be able to read their key on this node: "
    "where they submitted with it, or as fleet.key in their own MULLIGAN_HOME."
)


def connect() -> BlockingClient:
    adopt_settings_of_job()
    try:
        return BlockingClient.connect()
    except MulliganError as error:
        if "MULLIGAN_NODE_CLIENT" not in os.environ:
            raise
        raise UnavailableError(f"{error}\n{KEY_HINT}") from None
