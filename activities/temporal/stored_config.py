"""Reads a pool's configuration from its workflow, which needs no worker and outlasts a termination."""

from temporalio.client import Client, WorkflowExecution

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.errors import CodecError
from mulligan.engine.protocol import PROTOCOL
from mulligan.engine.spec.config import Config

_PLAIN = {"encoding": b"json/plain"}


async def read_config(client: Client, pool: str) -> Config:
    """Read a pool's configuration. Every process begins with this, so a wrong codec shows here too."""
    if not (run := await rpc.describe(client, names.config_id(pool))):
        return Config(protocol=PROTOCOL)
    if lacks_codec(client, run):
        raise CodecError(
            f"MULLIGAN_CODEC is set here, but pool {pool} has no codec. "
            "Start its control workers with it first, or unset it."
        )
    return await config_in(client, run)


async def config_in(client: Client, run: WorkflowExecution) -> Config:
    """Read a run's configuration, skipping unknown fields, so an agent that is behind can finish its work."""
    config = Config.model_validate(
        await run.memo_value(names.CONFIG_MEMO, {}, type_hint=dict), extra="ignore"
    )
    if await run.memo_value(names.VERSION_IN_INPUT_MEMO, None) != config.version:
        return config
    return Config.model_validate_json((await rpc.input_of(client, run.id, run.run_id))[1], extra="ignore")


def lacks_codec(client: Client, run: WorkflowExecution) -> bool:
    """Whether the configuration is stored as plain JSON, though this client encodes."""
    stored = run.raw_info.memo.fields.get(names.CONFIG_MEMO)
    return bool(client.data_converter.payload_codec and stored and dict(stored.metadata) == _PLAIN)
