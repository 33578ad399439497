"""Queues' webhooks, on the embedded stack."""

import asyncio
from itertools import pairwise

import pytest

from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine import names
from support.replay import replayer
from support.waiting import until
from support.webhooks import TOKEN, webhook_receiver

QUEUES = """
    {kind: Queue, name: lab, webhook: ok}
    ---
    {kind: Queue, name: lab.all, notifyOn: end}
    ---
    {kind: Queue, name: flaky, webhook: flaky}
    ---
    {kind: Queue, name: hangs, webhook: hangs}
    ---
    {kind: Queue, name: forgotten, webhook: forgotten}
"""
JOBS = """
    queue: lab
    jobs: [{name: fails, command: exit 3}, {name: unheard, command: "true"}, {name: sweep, command: exit 1, array: 2}]
    ---
    queue: lab.all
    jobs:
      - {name: succeeds, command: "true"}
      - {name: huge, command: x, resources: {memory: 900Ti}}
      - {name: follows, command: x, after: huge}
      - {name: followers, command: x, after: huge, array: 2}
    ---
    {queue: flaky, jobs: [{name: twice, command: exit 1}]}
    ---
    {queue: hangs, jobs: [{name: undelayed, command: exit 1}]}
    ---
    jobs: [{name: plain, command: exit 1}, {name: plain-array, command: exit 1, array: 1}]
"""


@pytest.fixture
def receiver(mulligan):
    with webhook_receiver() as started:
        mulligan.env |= {f"URL_{each}": started.url(each) for each in ("ok", "flaky", "hangs")} | {
            "no_proxy": "*"
        }
        yield started


async def test_each_end_is_told_once_and_the_url_stays_out_of_temporal(mulligan, receiver):
    flags = [f"--webhook={each}=env:URL_{each}" for each in ("ok", "flaky", "hangs")]
    up = mulligan.start("up", *flags, until_said="Ready")
    assert "webhook forgotten has no URL" in mulligan("apply", "-f", mulligan.file(QUEUES)).stderr
    ids = mulligan.submit(JOBS)
    mulligan("wait", *ids, status=1)
    until(
        lambda: [len(receiver.heard(each)) for each in ("ok", "flaky")] == [6, 2] and receiver.heard("hangs")
    )
    heard = {body["job"]["name"]: body["job"] for body in receiver.heard("ok")}
    assert {name: job["state"] for name, job in heard.items()} == {
        "fails": "Failed",
        "sweep": "Failed",
        "succeeds": "Succeeded",
        "huge": "Failed",
        "follows": "Cancelled",
        "followers": "Cancelled",
    }
    assert (heard["fails"]["exitCode"], heard["sweep"]["size"], heard["sweep"]["failed"]) == (3, 2, 2)
    [causes] = [body["causes"] for body in receiver.heard("ok") if body["job"]["name"] == "sweep"]
    assert [(each["count"], each["exitCode"]) for each in causes] == [(2, 1)]
    times = [time for kind, time in receiver.times if kind == "ok"]
    assert min(later - earlier for earlier, later in pairwise(times)) >= 1

    client = await connect_to({"target_host": up.said().partition("Temporal  ")[2].split()[0]})
    announced = set()
    async for history in client.list_workflows().map_histories():
        stored = b"".join(event.SerializeToString() for event in history.events)
        assert TOKEN.encode() not in stored
        await replayer().replay_workflow(history)
        if names.ANNOUNCES_PATCH.encode() in stored or b'"announce"' in stored:
            announced.add(history.workflow_id.rpartition("-")[0])
    assert announced == {*heard, "twice", "undelayed"}
    assert (await client.count_workflows(f"WorkflowType = '{names.WEBHOOK_WORKFLOW}'")).count == 8
    log = (mulligan.home / "stack" / "stack.log").read_text()
    assert "answered 500" in log and "no URL for webhook forgotten" in log
    kept = b"".join(each.read_bytes() for each in mulligan.home.glob("temporal.db*"))
    assert TOKEN not in log + up.said() and TOKEN.encode() not in kept


def test_a_run_sums_its_failures_before_its_stack_stops_and_hides_the_url_from_its_jobs(mulligan, receiver):
    jobs = [{"name": f"j{n}", "command": f'test -n "$URL_ok" || exit {3 + n % 2}'} for n in range(10)]
    file = mulligan.file("{kind: Queue, name: default, webhook: team}", {"jobs": jobs})
    mulligan("run", "--webhook", "team=env:URL_ok", "-f", file, status=1)
    bodies = receiver.heard("ok")
    causes = [cause for body in bodies for cause in body.get("causes", [body["job"]])]
    codes = [each["exitCode"] for each in causes for _ in range(each.get("count", 1))]
    assert sorted(codes) == [3] * 5 + [4] * 5 and len(bodies) < 10


async def test_a_terminated_job_is_told_once_whatever_it_was_doing(mulligan, receiver):
    node = mulligan.file("{kind: Node, name: a, resources: {cpu: 1, memory: 2Gi}}")
    up = mulligan.start("up", "-f", node, "--webhook=team=env:URL_ok", until_said="Ready")
    config = """
        {kind: Queue, name: default, webhook: team}
        ---
        {kind: Queue, name: quiet}
        ---
        {kind: RetryPolicy, name: slow, retryLimit: 1, backoff: {initialDelay: 1h}, rules: [{action: Retry, onExitCodes: {values: [1]}}]}
    """
    mulligan("apply", "-f", mulligan.file(config))
    jobs = """
        jobs:
          - {name: runs, command: sleep 600, gracePeriod: 0}
          - {name: follows, command: "true", after: runs}
          - {name: later, command: "true", notBefore: 1h}
          - {name: sweep, command: "true", notBefore: 1h, array: 2}
        ---
        {queue: quiet, jobs: [{name: unheard, command: "true", notBefore: 1h}]}
    """
    # The node has room for one, and the jobs of one file may ask for it in any order.
    ids = mulligan.submit("jobs: [{name: backs-off, command: exit 1, retryPolicy: slow}]")
    mulligan.until_state(ids[0], "Backoff")
    *_, unheard = ids = ids + mulligan.submit(jobs)
    mulligan.until_state(ids[1], "Running")
    ids += mulligan.submit("jobs: [{name: queued, command: sleep 600, gracePeriod: 0}]")
    client = await connect_to({"target_host": up.said().partition("Temporal  ")[2].split()[0]})
    for job in reversed(ids):
        await client.get_workflow_handle(job).terminate()
    while (await client.count_workflows("ExecutionStatus = 'Terminated'")).count < len(ids):
        await asyncio.sleep(0.05)
    mulligan("down")
    # A new worker finds them all again.
    mulligan("run", "--webhook", "team=env:URL_ok", "--", "true")
    bodies = receiver.heard("ok")
    told = [job for body in bodies for job in body.get("causes", [{"jobs": [body["job"]["id"]]}])[0]["jobs"]]
    assert sorted(told) == sorted(set(ids) - {unheard})
    assert {(body["job"]["state"], body["job"]["reason"]) for body in bodies} == {("Cancelled", "terminated")}
