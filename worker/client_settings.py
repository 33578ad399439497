"""Leaves a node's jobs the settings with which they can reach its pool, to submit more."""

import os

from temporalio.client import Client

from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.tasks import logging_failures
from mulligan.client.internal.pool.connection import address_of, has_joined_a_stack
from mulligan.client.internal.pool.key_files import (
    ACCESS_VARIABLE,
    KEY_VARIABLE,
    file_named_in,
    fleet_key_file,
)

_PUBLIC = ("TEMPORAL_TLS", "TEMPORAL_TLS_SERVER_NAME", "MULLIGAN_CODEC")
_NAMING_FILES = (
    "TEMPORAL_CONFIG_FILE",
    "TEMPORAL_TLS_CLIENT_CERT_PATH",
    "TEMPORAL_TLS_CLIENT_KEY_PATH",
    "TEMPORAL_TLS_SERVER_CA_CERT_PATH",
    KEY_VARIABLE,
)


def write_client_settings(client: Client, setup: NodeSetup) -> None:
    """Write the settings. They hold no credential, and only the agent's own user learns where its are."""
    has_joined = has_joined_a_stack(client)
    public = {name: os.environ[name] for name in _PUBLIC if name in os.environ}
    public["MULLIGAN_POOL"] = setup.pool
    # An access file names its stack, and the embedded one is found by its home.
    if not (has_joined or setup.is_embedded):
        public |= {"TEMPORAL_ADDRESS": address_of(client), "TEMPORAL_NAMESPACE": client.namespace}
    own = public | {name: str(file) for name in _NAMING_FILES if (file := file_named_in(name))}
    if profile := os.environ.get("TEMPORAL_PROFILE"):
        own["TEMPORAL_PROFILE"] = profile
    if setup.is_embedded:
        own["MULLIGAN_HOME"] = str(mulligan_home())
    elif key := fleet_key_file():
        own[ACCESS_VARIABLE if has_joined else KEY_VARIABLE] = str(key)
    with logging_failures("Could not leave jobs the settings to submit with", OSError):
        for is_own, settings, mode in ((False, public, 0o644), (True, own, 0o600)):
            write_json(file := setup.dirs.client_settings(is_own=is_own), settings)
            file.chmod(mode)
