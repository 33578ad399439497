"""Tells a supervisor whether an end that is coming will be its job's last."""

import asyncio
import logging
from datetime import timedelta
from functools import partial

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from mulligan.activities.node.files.attempt_dir import AttemptDir, ComingEnd, read_json, write_json
from mulligan.activities.node.runner import Categories
from mulligan.activities.tasks import logging_failures
from mulligan.activities.temporal.rpc import probe_pool
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.attempt.messages import AttemptRequest, Foresight, Outcome
from mulligan.engine.retry.evaluation import RoundConfig
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.plan import Decision, FailedAttempt
from mulligan.engine.retry.round import Round, RoundInput

_LOOK_INTERVAL = 1.0
_QUERY_TIMEOUT = timedelta(seconds=10)


async def give_verdict_if_asked(
    client: Client, categories: Categories, request: AttemptRequest, folder: AttemptDir
) -> None:
    """Wait for the supervisor's question, which most never ask. With no answer, it assumes the last."""
    problem = f"Could not foresee whether job {request.id.job} will be retried"
    with logging_failures(problem, RPCError, WorkflowQueryFailedError, OSError, level=logging.INFO):
        end: ComingEnd | None = None
        while not (end and end["wants_verdict"]):
            await asyncio.sleep(_LOOK_INTERVAL)
            end = read_json(folder.coming_end)
        ending, exit_code = Ending(end["ending"]), end["exit_code"]
        by_rules = partial(categorize, ending, exit_code, end["stderr_tail"])
        failure = await categories.judge(request, by_rules, has_failed=True)
        outcome = Outcome(ending=ending, failure=failure, exit_code=exit_code, peak_memory=end["peak_memory"])
        foresight: Foresight = await client.get_workflow_handle(request.id.job).query(
            names.FORESEE_QUERY, args=[request.id, outcome], result_type=Foresight, rpc_timeout=_QUERY_TIMEOUT
        )
        failed = foresight.unless_policy_fails
        goes_on = await _would_be_retried(client, request.pool, failed) if failed else foresight.goes_on
        write_json(folder.verdict, {"is_last": not goes_on})


async def _would_be_retried(client: Client, pool: str, failed: FailedAttempt) -> bool:
    """Plan the failure as a round will, and keep nothing of it."""
    config = RoundConfig.covering([failed], await read_config(client, pool))
    planning = Round(RoundInput(pool=pool, round_config=config, failures=(failed,)))
    for _, probe in planning.probes():
        if probe.open_queries:
            probe.record(await probe_pool(client, pool, probe.open_queries))
    return planning.result("").plans[0].decision is Decision.RETRY
