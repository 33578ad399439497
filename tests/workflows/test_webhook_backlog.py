"""Deliveries and backlogs on the time-skipping server, with a scripted receiver."""

import asyncio
import shutil
import sys
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.testing import WorkflowEnvironment

from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.activities.temporal import rpc
from mulligan.engine import names
from mulligan.engine.reports import webhook_backlog
from mulligan.engine.reports.webhook_backlog import Reply
from mulligan.worker.control_worker import webhook_worker
from support.webhooks import end_of, failed_job

BACKLOG = names.webhook_backlog_id("p", "w")


class Scene:
    def __init__(self, environment):
        self.environment, self.client = environment, environment.client
        self.calls, self.replies = [], []

    @asynccontextmanager
    async def worker(self):
        address = self.client.service_client.config.target_host
        client = await Client.connect(address, data_converter=pydantic_data_converter)
        async with webhook_worker(client, "p", WebhookActivities(client, lambda _: self._answer)):
            yield

    async def deliver(self, job):
        """Starts a delivery with the input that earlier releases stored, which has no causes."""
        end = end_of(job).announcement.model_dump(mode="json", exclude={"causes"})
        return await self.client.start_workflow(
            names.WEBHOOK_WORKFLOW,
            {"format": 1, "webhook": "w", "announcement": end},
            id=f"to-{job.id}",
            task_queue=names.webhook_task_queue("p"),
        )

    async def until(self, holds):
        while not await holds():
            await asyncio.sleep(0.02)

    async def skip_to_call(self, number, step=1):
        while len(self.calls) < number:
            await self.environment.sleep(step)

    async def _answer(self, body):
        self.calls.append((activity.info().scheduled_time.timestamp(), body))
        return self.replies.pop(0) if self.replies else Reply()


@pytest.fixture
async def scene():
    program = shutil.which("temporal-test-server", path=Path(sys.executable).parent)
    async with await WorkflowEnvironment.start_time_skipping(
        data_converter=pydantic_data_converter, test_server_existing_path=program
    ) as environment:
        with environment.auto_time_skipping_disabled():
            yield Scene(environment)


async def test_a_pause_and_the_pace_hold_across_runs_and_workers_and_an_idle_backlog_ends(scene):
    scene.replies = [Reply(problem="429", retry_after=600, is_rate_limited=True)]
    async with scene.worker(), scene.worker():
        await (await scene.deliver(failed_job("first"))).result()
        first_run = (await rpc.describe(scene.client, BACKLOG)).run_id
        jobs = [failed_job(f"lone{n}", f"s{n}") for n in range(20)] + [failed_job(f"j{n}") for n in range(5)]
        await asyncio.gather(*[(await scene.deliver(each)).result() for each in jobs])
        await scene.skip_to_call(23, step=100)
        await scene.environment.sleep(1_000)
        last_run = await rpc.describe(scene.client, BACKLOG)
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(scene.calls)]
    assert gaps[0] >= 600 and min(gaps) >= 1
    assert sorted(body.get("count", 1) for _, body in scene.calls) == [1] * 22 + [5]
    assert scene.calls[0][1] == scene.calls[-1][1] and scene.calls[0][1]["deliveryId"] == "to-first"
    assert last_run.run_id != first_run and last_run.status.name == "COMPLETED"


async def test_an_end_that_finds_the_backlog_full_waits_and_is_told_later(scene, monkeypatch):
    monkeypatch.setattr(webhook_backlog, "BATCH_BYTES", 100)
    scene.replies = [Reply(problem="503", retry_after=60)]

    async def was_refused():
        pending = (await second.describe()).raw_description.pending_activities
        return pending and "is full" in pending[0].last_failure.message

    async def has_called():
        return scene.calls and not await backlog.query(names.FIRST_TRY_QUERY, 0)

    async with scene.worker():
        backlog = scene.client.get_workflow_handle(BACKLOG)
        await (await scene.deliver(failed_job("a", "one"))).result()
        await scene.until(has_called)
        second = await scene.deliver(failed_job("b", "other"))
        await scene.until(was_refused)
        await scene.skip_to_call(3, step=30)
    assert [body["job"]["id"] for _, body in scene.calls] == ["a", "a", "b"]
