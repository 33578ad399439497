"""A past release's embedded stack, opened by this one."""

import signal

from support.program import hog, mulligan_in
from support.releases import changed_release

VIEWS = [["stats"], ["get", "policies"], ["ls", "--name", "hungry"]]
POLICY = """
    kind: RetryPolicy
    name: default
    retryLimit: 3
    learnMemory: true
    backoff: {initialDelay: 200ms}
    rules: [{action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2}}}}]
"""


def test_its_jobs_configuration_and_learned_memory_are_kept(old_release, tmp_path):
    hungry = {"name": "hungry", "command": hog(80), "resources": {"memory": "64Mi"}}
    with mulligan_in(tmp_path, PYTHONPATH=old_release) as mulligan:
        taught = mulligan.file(POLICY, {"jobs": [hungry | {"array": 3, "maxParallel": 1}]})
        mulligan("run", "-f", taught)
        old_stack = mulligan.start("up", until_said="Ready")
        [waiting] = mulligan.submit({"jobs": [{"command": "sleep 1000", "nodeSelector": {"a": "b"}}]})
        mulligan.until_state(waiting, "Queued")
        before = [mulligan.json(*command) for command in VIEWS]
        old_stack.send_signal(signal.SIGINT)
        old_stack.wait()

        mulligan.env["PYTHONPATH"] = changed_release(tmp_path / "new-release")
        node = {"kind": "Node", "name": "b", "labels": {"a": "b"}, "resources": {"cpu": 1, "memory": "1Gi"}}
        mulligan.start("up", "-f", mulligan.file(node), until_said="Ready")
        assert [mulligan.json(*command) for command in VIEWS] == before
        [sized] = mulligan.submit({"jobs": [hungry]})
        mulligan("wait", sized)
        assert len(mulligan.json("show", sized)["attempts"]) == 1
        mulligan.until_state(waiting, "Running")
        mulligan("cancel", waiting)
        mulligan.until_state(waiting, "Cancelled")
