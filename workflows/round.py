"""One round: plans the failures that the pool has gathered."""

from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError

from mulligan.activities.control import ControlActivities, ProbeCall
from mulligan.engine import names
from mulligan.engine.retry.probe import CALL_SECONDS
from mulligan.engine.retry.round import Gate, Round, RoundInput, RoundResult
from mulligan.engine.scheduling.fit import Verdict
from mulligan.workflows.common import ONCE

# Reading the fleet and answering may each take a call's budget.
_CALL_TIMEOUT = timedelta(seconds=2 * CALL_SECONDS + 2)


@workflow.defn(name=names.ROUND_WORKFLOW)
class RoundWorkflow:
    @workflow.run
    async def run(self, work: RoundInput) -> RoundResult:
        planning = Round(work)
        for gate, probe in planning.probes():
            while questions := probe.open_questions:
                if probe.calls:
                    await workflow.sleep(0.2 * probe.calls)
                probe.record(await _call(gate, ProbeCall(pool=work.pool, questions=tuple(questions))))
        result = planning.result(workflow.info().workflow_id)
        workflow.upsert_memo({names.SUMMARY_MEMO: result.summary})
        return result


async def _call(gate: Gate, call: ProbeCall) -> list[Verdict | None]:
    try:
        return await workflow.execute_activity_method(
            ControlActivities.probe_unplaced if gate == "unplaced" else ControlActivities.probe,
            call,
            schedule_to_close_timeout=_CALL_TIMEOUT,
            retry_policy=ONCE,
            summary=f"{gate} gate, {len(call.questions)} shapes",
        )
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        workflow.logger.warning("A probe failed: %s", error.cause)
        return []
