"""What a node runs, for whom, and with which secrets."""

import asyncio
import os
import re
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from chaos.cluster import patiently
from mulligan.activities.temporal import rpc
from mulligan.client import Client, InputError, Job, JobFailedError
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to
from mulligan.client.internal.pool.keys import key_at
from mulligan.client.internal.submit.signing import signed_submissions
from support.held_jobs import held
from support.program import mulligan_in
from support.specs import load

TOKEN, PASSWORD = "t0ken-of-the-agent", "pässword in a file"


def up(mulligan, *flags):
    process = mulligan.start("up", *flags, until_said="Ready")
    return process, re.search(r"Temporal +(\S+)", process.said())[1]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trust")
    (folder / "password").write_text(PASSWORD + "\r\n")
    with mulligan_in(folder, API_TOKEN=TOKEN) as program:
        _, program.address = up(program, "--secret", "token=env:API_TOKEN", "--secret", "db=file:password")
        yield program


@pytest.fixture
async def client(stack, monkeypatch):
    monkeypatch.setenv("MULLIGAN_HOME", str(stack.home))
    return Client(await connect_to({"target_host": stack.address}), pool="default")


async def test_use_reaches_another_machine_that_has_the_key_and_a_stranger_still_gets_the_record(
    stack, client, monkeypatch, tmp_path
):
    job = await client.submit(held(tmp_path, "held"))
    monkeypatch.setenv("MULLIGAN_HOME", str(tmp_path))
    monkeypatch.setenv("MULLIGAN_KEY_FILE", str(stack.home / "key"))
    shown = await patiently(lambda: client.show(job), lambda details: details.use)
    assert shown.record.attempts[0].peak_memory_bytes == max(
        each.memory_bytes for each in shown.curves[0].points
    )
    await patiently(client.top, lambda top: [each.id for each in top.jobs if each.use] == [job])
    monkeypatch.delenv("MULLIGAN_KEY_FILE")
    stranger = Client(client.temporal)
    shown, top = await stranger.show(job), await stranger.top()
    assert (shown.record.state, shown.use, shown.curves) == ("Running", (), ())
    assert [(each.id, each.use) for each in top.jobs] == [(job, None)]
    (tmp_path / "go").touch()
    await client.wait(job)


async def test_someone_without_the_key_can_neither_run_a_command_nor_read_a_log(
    stack, client, monkeypatch, tmp_path
):
    assert stat.S_IMODE((stack.home / "key").stat().st_mode) == 0o600
    owners = await client.run(Job("echo private"))
    [(job_id, signed, *_)] = signed_submissions(
        "default", load("jobs: [{command: 'true'}]").jobs, key_at(stack.address)
    )
    await rpc.start_job(
        client.temporal, job_id, signed.but(spec=signed.spec.but(command=f"touch {tmp_path}/ran"))
    )
    monkeypatch.setenv("MULLIGAN_HOME", str(tmp_path))
    for job in (job_id, await client.submit(Job(f"touch {tmp_path}/ran"))):
        record = await client.wait(job)
        assert (record.reason, len(record.attempts), "--allow-unsigned" in record.message) == (
            "fail_refused",
            1,
            True,
        )
    assert not (tmp_path / "ran").exists()
    stranger = {"MULLIGAN_HOME": str(tmp_path), "TEMPORAL_ADDRESS": stack.address}
    said = stack("run", "--", "true", status=1, **stranger).stderr
    assert "signed with its key, and this one was not" in said and "logs" not in said
    with pytest.raises(InputError, match="only to holders of its key"):
        await client.logs(owners.id)
    monkeypatch.setenv("MULLIGAN_KEY_FILE", str(stack.home / "key"))
    assert await client.logs(owners.id) == "private\n"


async def test_a_secret_reaches_only_the_job_that_names_it_and_never_temporal(stack, client, tmp_path):
    secrets = {"A": "token", "B": "db"}
    record = await client.run(Job(f'printf "%s|%s" "$A" "$B" | tee {tmp_path}/seen', secrets=secrets))
    assert ((tmp_path / "seen").read_text(), await client.logs(record.id)) == (
        f"{TOKEN}|{PASSWORD}",
        "***|***",
    )
    other = await client.logs((await client.run(Job("env; cat /proc/$PPID/environ"))).id)
    assert "PATH=" in other and TOKEN not in other
    with pytest.raises(JobFailedError, match="holds one of the job's secrets"):
        await client.run(
            Job(
                f'echo "[\\"$B\\"]" > $MULLIGAN_RESULT_FILE; echo rotated > {stack.folder}/password',
                secrets=secrets,
            )
        )
    with pytest.raises(JobFailedError, match=r"unschedulable.*secret/other"):
        await client.run(Job("true", secrets={"A": "other"}))
    stored = b"".join(path.read_bytes() for path in stack.home.glob("temporal.db*"))
    assert record.id.encode() in stored and TOKEN.encode() not in stored and PASSWORD.encode() not in stored


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
async def test_a_job_run_as_another_user_has_its_folders_and_nothing_of_the_agents(stack, client):
    with tempfile.TemporaryDirectory() as folder:
        env = {
            "TEMPORAL_ADDRESS": stack.address,
            "MULLIGAN_KEY_FILE": str(stack.home / "key"),
            "CLOUD_KEY": "roots",
        }
        with mulligan_in(Path(folder), **env) as host:
            flags = "node", "--name", "dropped", "--label", "user=nobody", "--run-as", "nobody"
            assert "cannot reach" in host(*flags, status=2).stderr
            Path(folder).chmod(0o755)
            (Path(folder) / "open").write_text("readable by all")
            assert "can read the secret" in host(*flags, "--secret", "s=file:open", status=2).stderr
            (earlier := host.home / "nodes/default/dropped/jobs/earlier/1").mkdir(parents=True)
            (earlier / "log").write_text("from before --run-as")
            earlier.parents[2].chmod(0o700)
            host.start(*flags, until_said="Ready")
            out_of_reach = f"{stack.home}/key {earlier}/log ../log ../started.json ../../../../agent.json /proc/$PPID/environ"
            script = f'touch x "$MULLIGAN_CHECKPOINT_DIR/x" && for f in {out_of_reach}; do ! cat $f || exit 1; done && echo "\\"$(id -un) $USER $CLOUD_KEY\\"" > $MULLIGAN_RESULT_FILE'
            assert (
                await client.run(Job(script, node_selector={"user": "nobody"}))
            ).result == "nobody nobody "


async def test_jobs_from_before_there_was_a_key_still_run_and_later_ones_need_it(
    mulligan, monkeypatch, tmp_path
):
    monkeypatch.setenv("MULLIGAN_HOME", str(tmp_path / "no key"))
    process, address = up(mulligan, "--allow-unsigned")
    client = Client(await connect_to({"target_host": address}), pool="default")
    await client.run(Job("true"))
    await PoolClient(client.temporal, "default").cordon(["local"], cordoned=True)
    earlier = await client.submit_many([Job("true"), Job("true", array=2, max_parallel=1)])
    process.send_signal(signal.SIGINT)
    await asyncio.to_thread(process.wait)
    for name in ("key", "vouched.json"):
        (mulligan.home / name).unlink()
    client = Client(await connect_to({"target_host": up(mulligan)[1]}), pool="default")
    await PoolClient(client.temporal, "default").cordon(["local"], cordoned=False)
    later = await client.submit(Job("true"))
    assert [(await client.wait(job)).state for job in (*earlier, later)] == [
        "Succeeded",
        "Succeeded",
        "Failed",
    ]
