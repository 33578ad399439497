from types import SimpleNamespace

import pytest

from mulligan.activities.temporal import pacing, rpc

IDS = [str(number) for number in range(100)]


@pytest.mark.parametrize(("has_worker", "most_open"), [(True, 2 * pacing.BATCH), (False, len(IDS))])
async def test_calls_keep_to_the_workers_pace_and_all_go_out_without_one(monkeypatch, has_worker, most_open):
    open_tasks, counts = [], []

    async def describe(_, workflow_id):
        """The worker takes one task between two looks."""
        del open_tasks[:has_worker]
        return SimpleNamespace(raw_description=SimpleNamespace(HasField=lambda _: workflow_id in open_tasks))

    async def call(workflow_id):
        open_tasks.append(workflow_id)
        counts.append(len(open_tasks))
        return workflow_id

    monkeypatch.setattr(rpc, "describe", describe)
    monkeypatch.setattr(pacing, "_LOOK_INTERVAL", 0)
    monkeypatch.setattr(pacing, "_PATIENCE", 60 if has_worker else 0)
    assert await pacing.paced(None, IDS, call) == IDS and max(counts) == most_open
