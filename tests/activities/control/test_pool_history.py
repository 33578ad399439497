"""Recovery from a real history in which one event cannot be read."""

from pathlib import Path

import pytest

from mulligan.activities.control.pool_history import pool_history_of
from mulligan.activities.control.snapshots import RecoveryRequest, _recovered
from mulligan.engine import names
from mulligan.engine.model import moment
from mulligan.engine.spec.config import Config
from support.replay import histories_in, start_of

STORED = Path(__file__).parents[2] / "stored"


def round_result(event):
    child = event.child_workflow_execution_completed_event_attributes
    return child.result.payloads if child.workflow_type.name == names.ROUND_WORKFLOW else []


def round_input(event):
    child = event.start_child_workflow_execution_initiated_event_attributes
    return child.input.payloads if child.workflow_type.name == names.ROUND_WORKFLOW else []


def delivery(event):
    scheduled = event.activity_task_scheduled_event_attributes
    return scheduled.input.payloads if scheduled.activity_type.name == names.DELIVER_ACTIVITY else []


@pytest.mark.parametrize("payloads_of", [round_result, round_input, delivery])
@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_an_unreadable_event_loses_only_itself_and_is_logged(release, payloads_of, caplog):
    runs = [
        each for each in histories_in(STORED / release) if start_of(each).workflow_type.name == "PoolWorkflow"
    ]
    runs.sort(key=lambda each: each.events[0].event_time.ToNanoseconds())

    def learned():
        request = RecoveryRequest(pool="p", replaces=None, began_at=moment(0))
        pool = _recovered(request, Config(), [pool_history_of(each.events) for each in runs])
        return {key: (each.attempts, each.samples) for key, each in pool.learned.templates.items()}

    whole = learned()
    assert whole and not caplog.records
    next(each for run in runs for event in run.events for each in payloads_of(event)).data = b"{}"
    assert learned() == whole
    assert "which cannot be read" in caplog.text
