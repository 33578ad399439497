"""How a configuration is kept in its workflow's memo, of which MySQL's index holds 64 KiB."""

from mulligan.engine import names
from mulligan.engine.model import json_bytes
from mulligan.engine.spec.config import Config

# The rest is for a codec's overhead.
MOST_MEMO_BYTES = 48_000


def fits_in_memo(config: Config) -> bool:
    return json_bytes(config) <= MOST_MEMO_BYTES


def config_memo(config: Config) -> dict[str, object]:
    """The memo for this configuration. A large configuration is read from its run's input instead."""
    if fits_in_memo(config):
        return {names.CONFIG_MEMO: config}
    brief = Config(version=config.version, protocol=config.protocol)
    return {names.CONFIG_MEMO: brief, names.VERSION_IN_INPUT_MEMO: config.version}
