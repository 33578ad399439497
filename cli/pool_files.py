"""Checks a command's files against its pool."""

from mulligan.cli.args import input_files
from mulligan.cli.session import pool_named
from mulligan.client.internal.pool.client import raise_all_errors
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.spec.config import Config


async def accept_for_pool(
    bundle: Bundle, pool: str, *, jobs: bool = False, config: bool = False, nodes: bool = False
) -> Bundle:
    async def read_config() -> Config:
        async with pool_named(pool) as client:
            return await client.config()

    await raise_all_errors(bundle, read_config, applies=config, submits=jobs)
    return input_files.accept(bundle, jobs=jobs, config=config, nodes=nodes)
