"""The public clients know what the commands know."""

import json
import os

import pytest

from mulligan.client import BlockingClient, Client, InputError, Job
from support.held_jobs import held
from support.waiting import until

NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 2, "memory": "4Gi"}}


def test_the_blocking_client_has_every_method_of_the_async_one():
    public = [{name for name in vars(each) if name[0] != "_"} for each in (Client, BlockingClient)]
    assert public[0] == public[1]


def test_a_client_gets_each_commands_report_with_typed_reasons(mulligan, tmp_path, monkeypatch):
    def printed(*words):
        return json.loads(mulligan(*words, "--json").stdout)

    def kinds(job):
        return [each.kind for each in client.why(job).reasons]

    mulligan.start("up", "-f", mulligan.file(NODE), until_said="Ready")
    monkeypatch.setattr(os, "environ", mulligan.env)
    client = BlockingClient.connect()
    ended = client.run(Job("true", env={"A": "b"})).id
    until(lambda: client.usage().total.jobs == 1)
    usage = client.usage(since="1h", by="template").model_dump(mode="json")
    assert usage.keys() == (of_command := printed("usage", "--by", "template")).keys()
    assert usage["rows"] == of_command["rows"] and [each["name"] for each in usage["rows"]] == ["true"]
    with pytest.raises(InputError, match="by: found 'node'"):
        client.usage(by="node")

    packed = client.submit(held(tmp_path, "packed", array=2, pack=2, cpu=2))
    until(lambda: kinds(f"{packed}.0") == ["running"])
    crowded_out, follower, array = client.submit_many(
        [Job("true"), Job("true", after=packed), Job("true", after=packed, array=2)]
    )
    until(lambda: kinds(crowded_out) == ["no-room"])
    assert client.why(crowded_out).reasons[0].details["nodes"] == 1
    assert list(map(kinds, (ended, packed, follower, array))) == [["ended"], ["array"], ["after"], ["after"]]
    assert client.why(crowded_out).model_dump(mode="json") == printed("why", crowded_out)

    shown = client.show(ended)
    assert (shown.record.state, shown.spec.env) == ("Succeeded", {"A": "b"})
    assert shown.model_dump(mode="json") == printed("show", ended)
    assert [(each.name, each.jobs) for each in client.nodes()] == [("a", 1)]
    (pack,) = until(lambda: client.top().jobs, lambda jobs: jobs and jobs[0].use)
    assert (pack.node, pack.use.memory_bytes > 0) == ("a", True)
    assert client.show(f"{packed}.0").use
    top, of_command = client.top().model_dump(mode="json"), printed("top")
    assert top["jobs"][0].pop("use").keys() == of_command["jobs"][0].pop("use").keys()
    assert top == of_command
    (tmp_path / "go").touch()
    assert client.wait(follower).waits_for is None
