"""What Temporal forgets, and what MySQL's index could not hold."""

import asyncio

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from mulligan.activities.temporal import rpc
from mulligan.client.internal.pool.connection import connect_to
from mulligan.engine import names
from support.program import mulligan_in
from support.server import bare_server
from support.waiting import until

MYSQL_MEMO_BYTES = 65_535


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("retention")
    # The dev server would put a deletion off for a minute.
    with (
        bare_server(folder, 'history.transferProcessorUpdateAckInterval="1s"') as address,
        mulligan_in(folder, TEMPORAL_ADDRESS=address) as mulligan,
    ):
        mulligan.start("worker", until_said="Ready")
        mulligan.start("node", "--name", "a", "--cpu", "4", "--allow-unsigned", until_said="Ready")
        yield mulligan


def on_temporal(team, call):
    async def run():
        return await call(await connect_to({"target_host": team.env["TEMPORAL_ADDRESS"]}))

    return asyncio.run(run())


def expire(team, *jobs):
    async def delete_runs(client):
        """Returns whether any was left."""
        runs = [run for job in jobs async for run in client.list_workflows(f"WorkflowId = '{job}'")]
        for run in runs:
            execution = WorkflowExecution(workflow_id=run.id, run_id=run.run_id)
            request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
            await rpc.if_open(client.workflow_service.delete_workflow_execution(request))
        return bool(runs) or any([await rpc.describe(client, job) for job in jobs])

    until(lambda: not on_temporal(team, delete_runs), seconds=150)


def memo_bytes(team, workflow_id):
    return on_temporal(team, lambda client: rpc.describe(client, workflow_id)).raw_info.memo.ByteSize()


def test_an_array_is_read_without_its_expired_jobs(team):
    script = "[ $MULLIGAN_INDEX != 2 ] || until [ -e $GO ]; do sleep 0.1; done; [ $MULLIGAN_INDEX != 1 ]"
    [array] = team.submit(
        {"jobs": [{"array": 3, "command": script, "env": {"GO": str(go := team.folder / "go")}}]}
    )
    team("wait", f"{array}.0", f"{array}.1", status=1)
    expire(team, f"{array}.0")
    for command in ("wait", "cancel"):
        assert "past the namespace's retention" in team(command, f"{array}.0", status=2).stderr
    go.touch()
    assert [each["index"] for each in team.json("wait", array, status=1)["jobs"]] == [1, 2]
    expire(team, f"{array}.1")
    assert "3 jobs: 2 succeeded, 1 failed" in team("wait", array, status=1).stderr
    assert "left out 2 jobs" in team("results", array).stderr
    assert "1 job failed" in team("failures", array).stdout
    team("logs", array)


def test_a_set_fails_for_an_expired_failure_but_not_for_an_expired_success_or_one_that_was_mended(team):
    mended = f"test -e {team.folder}/mended"
    good, _, bad, flaky = team.submit(
        {"jobSetId": "s", "jobs": [{"command": each} for each in ("true", "true", "false", mended)]}
    )
    team("wait", "--set", "s", status=1)
    (team.folder / "mended").touch()
    team("retry", flaky)
    team("wait", flaky)
    expire(team, good, flaky, bad)
    on_temporal(team, lambda client: client.get_workflow_handle(names.pool_id("default")).terminate())
    until(lambda: "Ready" in team("nodes").stdout)
    assert team.json("wait", "--set", "s", status=1)["expired"] == [bad]


def test_a_set_fails_for_any_expired_job_that_did_not_succeed_though_nobody_waited_for_it(team):
    def terminate(job):
        on_temporal(team, lambda client: client.get_workflow_handle(job).terminate())

    def submit(job_set, **fields):
        return team.submit({"jobSetId": job_set, "jobs": [{"command": "sleep 600", **fields}]})[0]

    running, waiting = submit("running"), submit("waiting", resources={"cpu": 4})
    failing = submit("failing", command="false")
    lost = {
        "running": running,
        "waiting": waiting,
        "stranded": submit("stranded", after=[failing]),
        "awaiting": submit("awaiting", after=[waiting]),
        "array": submit("array", array=2, after=[failing]),
    }
    fine = [submit("fine", command="true", array=2, resources={"cpu": "10m"})]
    fine.append(submit("fine", command="true", after=fine, resources={"cpu": "10m"}))
    team.until_state(running, "Running")
    team("wait", lost["stranded"], lost["array"], status=1)
    for job in (lost["awaiting"], waiting, running):
        terminate(job)
    team("wait", *fine, *(submit(each, command="true", resources={"cpu": "10m"}) for each in (*lost, "fine")))
    expire(team, *lost.values(), *fine, f"{fine[0]}.0", f"{fine[0]}.1", failing)
    for job_set, job in (lost | {"failing": failing}).items():
        assert team.json("wait", "--set", job_set, status=1)["expired"] == [job]
    assert failing in team("failures", "--set", "failing").stderr
    team("wait", "--set", "fine")


def test_a_large_configuration_stays_out_of_the_memo_and_outlasts_its_workflow(team):
    queues = [{"kind": "Queue", "name": f"{'department-' * 5}{number}"} for number in range(1_000)]
    team("apply", "-f", team.file(*queues))
    team("apply", "-f", team.file({"kind": "Queue", "name": "last"}))
    assert memo_bytes(team, names.config_id("default")) < MYSQL_MEMO_BYTES
    on_temporal(team, lambda client: client.get_workflow_handle(names.config_id("default")).terminate())
    for queue in (queues[0]["name"], "last"):
        team("run", "--queue", queue, "--", "true")


def test_a_cancelled_jobs_large_record_stays_out_of_the_memo_and_is_read_whole(team):
    large = """python3 -c "print('\\"' + 'x' * 4000 + '\\"')" > $MULLIGAN_RESULT_FILE"""
    script = f"[ $MULLIGAN_INDEX -lt 25 ] || {{ touch {team.folder}/reached; exec sleep 600; }}; {large}"
    [array] = team.submit({"jobs": [{"array": 30, "pack": 30, "command": script}]})
    until((team.folder / "reached").exists)
    team("cancel", array)
    records = team.json("wait", array, status=1)["jobs"]
    assert [each["result"] for each in records[:25]] == ["x" * 4000] * 25
    assert memo_bytes(team, names.pack_id(array, 0)) < MYSQL_MEMO_BYTES / 3
