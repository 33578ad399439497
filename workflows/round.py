"""One round: plans the failures that the pool has gathered."""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError

from mulligan.activities.control.pool import PoolActivities, ProbeCall
from mulligan.engine import names
from mulligan.engine.pages.pool import round_details
from mulligan.engine.retry.round import CALL_SECONDS, Gate, Probe, Round, RoundInput, RoundResult
from mulligan.engine.scheduling.fit import FitResult
from mulligan.engine.words import count
from mulligan.workflows.common import ONCE
from mulligan.workflows.telemetry import report_round

# Reading the fleet and answering may each take a call's budget.
_CALL_TIMEOUT = timedelta(seconds=2 * CALL_SECONDS + 2)
_DECISIONS_LISTED = 10


@workflow.defn(name=names.ROUND_WORKFLOW)
class RoundWorkflow:
    @workflow.init
    def __init__(self, work: RoundInput) -> None:
        self._planning = Round(work)
        self._probes: list[tuple[Gate, Probe]] = []

    @workflow.run
    async def run(self, work: RoundInput) -> RoundResult:
        planning = self._planning
        for gate, probe in planning.probes():
            self._probes.append((gate, probe))
            while queries := probe.open_queries:
                if probe.pause_before_call:
                    await workflow.sleep(probe.pause_before_call)
                probe.record(await _call(gate, ProbeCall(pool=work.pool, queries=tuple(queries))))
        result = planning.result(workflow.info().workflow_id)
        workflow.upsert_memo(
            {names.SUMMARY_MEMO: result.summary, names.DECISIONS_MEMO: planning.decided(_DECISIONS_LISTED)}
        )
        report_round(work.pool, result.summary, self._probes)
        return result

    def details(self) -> str:
        return round_details(self._planning, self._probes, workflow.info().namespace)


async def _call(gate: Gate, call: ProbeCall) -> list[FitResult | None]:
    try:
        return await workflow.execute_activity_method(
            PoolActivities.probe_unplaced if gate == "unplaced" else PoolActivities.probe,
            call,
            schedule_to_close_timeout=_CALL_TIMEOUT,
            retry_policy=ONCE,
            summary=f"{gate} gate, {count(len(call.queries), 'shape')}",
        )
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        workflow.logger.warning("A probe failed: %s", error.cause)
        return []
