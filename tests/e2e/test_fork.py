"""A forked process tries the clients after its parent has used them."""

import json
import subprocess
import sys

PROGRAM = """
import asyncio, json, multiprocessing, pathlib, time
from mulligan.client import BlockingClient, Client, Executor, Job, MulliganError

JOB = Job("printf ran")

def held(gate=pathlib.Path("gate").absolute()):
    while not gate.exists():
        time.sleep(0.05)
    return "the parent's"

async def logs(client):
    return await client.logs((await client.run(JOB)).id)

async def new_async():
    return await logs(await Client.connect())

def refusal(wait):
    try:
        return wait()
    except MulliganError as error:
        return str(error)

def call(executor):
    with executor:
        return executor.submit(str, "ran").result()

blocking, inherited, executor = BlockingClient.connect(), asyncio.run(Client.connect()), Executor()
pathlib.Path("data").touch()
blocking.run(Job("true", inputs=["data"]))
future, values = executor.submit(held), executor.map(abs, [-1])
CASES = {
    "new blocking": lambda: (new := BlockingClient.connect()).logs(new.run(JOB).id),
    "inherited blocking": lambda: blocking.logs(blocking.run(JOB).id),
    "new async": lambda: asyncio.run(new_async()),
    "inherited async": lambda: asyncio.run(logs(inherited)),
    "new executor": lambda: call(Executor()),
    "inherited executor": lambda: call(executor),
    "future": future.result,
    "map": lambda: next(values),
    "store": lambda: blocking.run(Job("true", inputs=["data"])),
    "shutdown": lambda: [executor.shutdown(cancel_futures=True), future.cancel()],
}

def in_child(case):
    return refusal(CASES[case])

with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    seen = dict(zip(CASES, pool.map(in_child, CASES, chunksize=1)))
pathlib.Path("gate").touch()
print(json.dumps(seen | {"parent": [future.result(), *values]}))
"""


def test_a_fork_is_told_why_it_cannot_use_a_client_and_leaves_its_parents_calls_alone(mulligan, tmp_path):
    mulligan.start("up", until_said="Ready")
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=mulligan.env,
        cwd=tmp_path,
        capture_output=True,
        timeout=120,
        check=False,
    )
    assert ran.returncode == 0, ran.stderr.decode()
    seen = json.loads(ran.stdout)
    assert seen.pop("parent") == ["the parent's", 1]
    assert seen.pop("shutdown") == [None, False]
    assert len(seen) == 9 and all("a forked process cannot use Mulligan" in each for each in seen.values())
