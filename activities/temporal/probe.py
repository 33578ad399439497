"""Asks the pool for its fleet, and answers whether shapes could ever fit on it."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta

from temporalio.client import Client

from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.retry.probe import CALL_SECONDS, answer_in_time
from mulligan.engine.scheduling.fit import FitQuery, FitResult, FleetView
from mulligan.engine.spec.node import NodeSpec


async def probe_pool(client: Client, pool: str, queries: Sequence[FitQuery]) -> list[FitResult | None]:
    handle = client.get_workflow_handle(names.pool_id(pool))
    labels = sorted({label for query in queries for label in query.shape.selector})
    pages: list[FleetView] = []

    async def read_page(after: str) -> tuple[NodeSpec, ...]:
        timeout = timedelta(seconds=CALL_SECONDS)
        pages.append(
            await handle.query(
                names.FLEET_QUERY, args=[labels, after], result_type=FleetView, rpc_timeout=timeout
            )
        )
        return pages[-1].nodes

    nodes = tuple(await rpc.read_pages(read_page))
    return await asyncio.to_thread(answer_in_time, queries, pages[0].but(nodes=nodes), time.monotonic)
