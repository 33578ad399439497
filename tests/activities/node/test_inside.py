"""Who gets a look inside an attempt, and who gets through its door."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from dataclasses import replace

import pytest
from temporalio.exceptions import ApplicationError

from mulligan.activities.node.files import door
from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.activities.node.inside import InsideActivities
from mulligan.activities.node.trust import Trust
from mulligan.engine.attempt.inside import InsideAnswer, InsideQuery, PodPlace
from mulligan.engine.attempt.sealing import opened_answer
from mulligan.engine.attempt.signature import signed_query
from mulligan.engine.pods.manifest import pod_name
from support.node_rig import Node, request_for

KEY = b"k" * 32
NOBODY, DAEMON = 65534, 1
REQUEST = request_for("echo $$ >$OUT/pid; exec sleep 1000", grace_period=0).but(owner="daemon@laptop")


@pytest.fixture
async def node(tmp_path):
    await (made := Node(tmp_path)).restart()
    await made.leave_running(REQUEST)
    yield made
    write_json((folder := made.dirs.attempt(REQUEST.id)).stop, "cancelled")
    await made.runner.until_ended(folder)
    made.close()


def query_for(purpose, key=KEY):
    return signed_query(key, InsideQuery(pool="p", node="n", id=REQUEST.id, purpose=purpose, nonce="1"))


async def answer_to(node, query, pods=None):
    return await InsideActivities(replace(node.setup, trust=Trust(KEY)), pods).look(query)


async def look(node, purpose, pods=None):
    return opened_answer(await answer_to(node, query := query_for(purpose), pods), KEY, query)


def knock(found, password, uid=None):
    """Returns how `true` ended for a caller, or None if the supervisor hung up on it."""
    with socket.socket(socket.AF_UNIX) as caller:
        own = os.geteuid()
        os.seteuid(own if uid is None else uid)
        try:
            caller.connect(f"\0{found.socket}")
        finally:
            os.seteuid(own)
        opening = door.CallerRequest(
            password=password, command=["true"], window=None, term=None, is_stderr_terminal=False, caller=None
        )
        received = bytearray()
        with suppress(ConnectionError):
            caller.sendall(door.framed(door.Frame.OPEN, json.dumps(opening).encode()))
        with suppress(ConnectionError):
            while data := caller.recv(1 << 16):
                received += data
    received = received.removeprefix(door.GREETING)
    frames = list(iter(lambda: door.take_frame(received), None))
    return json.loads(frames[-1][1]) if frames else None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can call as another account")
async def test_a_door_opens_once_for_the_owners_account_with_its_password(node):
    found = (await look(node, "shell")).door
    refusal = await asyncio.to_thread(knock, found, found.password, NOBODY)
    assert refusal["exit_code"] is None and "belongs to daemon" in refusal["message"]
    assert await asyncio.to_thread(knock, found, "guess", DAEMON) is None
    assert door.connect(found.socket, NOBODY) is None
    assert await asyncio.to_thread(knock, found, found.password, DAEMON) == {"exit_code": 0, "message": None}
    assert door.connect(found.socket, found.uid) is None


async def test_only_a_query_that_the_key_signed_as_it_is_gets_an_answer_which_is_sealed_for_it(node):
    for forged in (
        query_for("shell", None),
        query_for("shell", b"other"),
        query_for("processes").but(purpose="shell"),
    ):
        with pytest.raises(ApplicationError, match="only holders of its key"):
            await answer_to(node, forged)
    answer = await answer_to(node, query := query_for("processes"))
    assert [each.command for each in opened_answer(answer, KEY, query).processes] == ["sleep 1000"]
    assert b"sleep" not in answer.data and opened_answer(answer, KEY, query.but(nonce="2")) is None
    assert opened_answer(InsideAnswer(data=b'{"state": "running"}'), KEY, query) is None


async def test_an_earlier_releases_supervisor_is_not_waited_for(node):
    started = read_json(file := node.dirs.attempt(REQUEST.id).started)
    del started["answers_asks"]
    write_json(file, started)
    assert (await look(node, "shell")).state == "older"


async def test_a_cluster_names_the_pod_once_it_runs(node):
    env = [{"name": "DB", "valueFrom": {"secretKeyRef": {"name": "s"}}}, {"name": "PLAIN", "value": "1"}]
    pod = {
        "metadata": {"name": (name := pod_name(REQUEST.id)), "namespace": "batch"},
        "spec": {"containers": [{"name": "work", "env": env}, {"name": "other"}]},
    }
    assert (await look(node, "shell", lambda: [pod])).state == "starting"
    inside = await look(node, "shell", lambda: [pod | {"status": {"phase": "Running"}}])
    assert inside.pod == PodPlace(namespace="batch", name=name, container="work", secret_variables=("DB",))
