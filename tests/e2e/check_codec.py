"""A pool whose payloads go through a team's codec."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.client import Client as TemporalClient
from temporalio.converter import DataConverter
from temporalio.worker import Worker

from mulligan.client import InputError, Job, MulliganPlugin
from mulligan.engine import names
from mulligan.workflows import run_job
from support.codecs import Scrambler
from support.program import hog, mulligan_in
from support.waiting import until

CODEC = {"MULLIGAN_CODEC": "support.codecs:Scrambler"}


@workflow.defn(sandboxed=False)
class Caller:
    @workflow.run
    async def run(self, pool: str):
        try:
            return (await run_job(Job('echo 42 > "$MULLIGAN_RESULT_FILE"'), pool=pool)).result
        except InputError as error:
            return str(error)


@pytest.fixture
def team(address, tmp_path):
    env = {
        "TEMPORAL_ADDRESS": address,
        "MULLIGAN_POOL": tmp_path.name,
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    with mulligan_in(tmp_path, **env) as mulligan:
        yield mulligan


def serve(team):
    return [
        team.start(*words, until_said="Ready")
        for words in (["worker"], ["node", "--name", "a", "--allow-unsigned"])
    ]


async def call_from_workflow(team, codec):
    converter = replace(DataConverter.default, payload_codec=codec)
    client = await TemporalClient.connect(
        team.env["TEMPORAL_ADDRESS"], data_converter=converter, plugins=[MulliganPlugin()]
    )
    async with Worker(client, task_queue="team", workflows=[Caller]), asyncio.timeout(60):
        pool = team.env["MULLIGAN_POOL"]
        return await client.execute_workflow(Caller.run, pool, id=f"caller-{pool}", task_queue="team")


async def stored_bytes(team, *ids):
    client = await TemporalClient.connect(team.env["TEMPORAL_ADDRESS"])
    histories = [await client.get_workflow_handle(each).fetch_history() for each in ids]
    return b"".join(event.SerializeToString() for each in histories for event in each.events)


async def terminate(team, workflow_id):
    client = await TemporalClient.connect(team.env["TEMPORAL_ADDRESS"])
    await client.get_workflow_handle(workflow_id).terminate()


def test_jobs_run_and_temporal_holds_none_of_their_text(team, monkeypatch):
    team.env |= CODEC
    serve(team)
    pool = names.pool_id(team.env["MULLIGAN_POOL"])
    grown, failed = team.submit({"jobs": [
        {"name": "grown", "command": hog(80), "resources": {"memory": "64Mi"}},
        {"name": "failed", "command": "echo patient-17 is missing >&2; exit 3"},
    ]})  # fmt: skip
    records = team.json("wait", grown, failed, status=1)["jobs"]
    assert [each["state"] for each in records] == ["Succeeded", "Failed"]
    assert records[1]["attempts"][0]["error"] == "patient-17 is missing"
    assert "patient-17" in team("logs", failed, MULLIGAN_HOME=str(team.folder / "elsewhere")).stdout
    stored = asyncio.run(stored_bytes(team, grown, failed, pool))
    assert b"binary/scrambled" in stored and b"patient-17" not in stored and b"ballast" not in stored

    learned = team.json("stats")
    asyncio.run(terminate(team, pool))
    assert until(lambda: team.json("nodes"), lambda nodes: "Ready" in str(nodes))
    assert team.json("stats") == learned and "grown" in str(learned)

    assert "Set MULLIGAN_CODEC" in asyncio.run(call_from_workflow(team, Scrambler()))
    monkeypatch.setenv(*next(iter(CODEC.items())))
    assert "client has no codec" in asyncio.run(call_from_workflow(team, None))
    assert asyncio.run(call_from_workflow(team, Scrambler())) == 42


@pytest.mark.parametrize(
    ("codec", "complaint"),
    [
        ("", "Set MULLIGAN_CODEC"),
        ("support.codecs:WRONG_KEY", "has the pool's key"),
        ("nowhere:Codec", "cannot load"),
    ],
)
def test_a_process_without_the_pools_codec_stops_at_once(team, codec, complaint):
    team.env |= CODEC
    team.start("worker", until_said="Ready")
    for words in (["worker"], ["node", "--name", "a", "--allow-unsigned"], ["submit", "--", "true"]):
        assert complaint in team(*words, status=2, MULLIGAN_CODEC=codec).stderr


def test_a_plain_pool_refuses_encoded_jobs_until_its_worker_has_the_codec(team):
    plain = serve(team)
    team("apply", "-f", team.file("{kind: Queue, name: research}"))
    [early] = team("submit", "--", "true").stdout.split()
    team("wait", early)
    assert "MULLIGAN_CODEC" in asyncio.run(call_from_workflow(team, Scrambler()))
    assert "has no codec" in team("submit", "--", "true", status=2, **CODEC).stderr
    for process in reversed(plain):
        process.terminate()
        process.wait()
    team.env |= CODEC
    serve(team)
    team("run", "--queue", "research", "--", "true")
    assert team.json("show", early)["state"] == "Succeeded"
