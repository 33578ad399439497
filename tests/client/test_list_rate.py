from types import SimpleNamespace

from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsResponse
from temporalio.client import Client

from mulligan.client.internal.pool import list_rate


async def test_every_page_of_a_list_counts_against_the_rate(monkeypatch):
    clock, called_at = SimpleNamespace(now=0.0), []

    async def sleep(seconds):
        clock.now += max(seconds, 0)

    async def list_page(request, **options):
        called_at.append(clock.now)
        clock.now += 0.125
        return ListWorkflowExecutionsResponse(next_page_token=b"more" if len(called_at) < 7 else b"")

    monkeypatch.setattr(list_rate, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(list_rate.asyncio, "sleep", sleep)
    service = SimpleNamespace(workflow_service=SimpleNamespace(list_workflow_executions=list_page))
    client = Client(service, interceptors=[list_rate.ListRateLimit(3)])
    assert [each async for each in client.list_workflows()] == []
    assert called_at == [0, 0.125, 0.25, 1, 1.125, 1.25, 2]
