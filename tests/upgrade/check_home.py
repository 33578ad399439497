"""A past release's embedded stack, opened by this one."""

import signal

from support.program import hog, mulligan_in
from support.releases import changed_release, with_fields_of

VIEWS = [["stats"], ["get", "policies", "default"], ["ls", "--name", "hungry"]]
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
        [node] = (each["name"] for each in mulligan.json("nodes")["nodes"])
        mulligan("cordon", node)
        [waiting] = mulligan.submit({"jobs": [{"command": "true"}]})
        mulligan.until_state(waiting, "Queued")
        before = [mulligan.json(*command) for command in VIEWS]
        old_stack.send_signal(signal.SIGINT)
        old_stack.wait()

        mulligan.env["PYTHONPATH"] = changed_release(tmp_path / "new-release")
        mulligan.start("up", until_said="Ready")
        assert with_fields_of(before, [mulligan.json(*command) for command in VIEWS]) == before
        assert [each["state"] for each in mulligan.json("nodes")["nodes"]] == ["Cordoned"]
        mulligan("uncordon", node)
        [sized] = mulligan.submit({"jobs": [hungry]})
        mulligan("wait", sized, waiting)
        assert [len(mulligan.json("show", job)["attempts"]) for job in (sized, waiting)] == [1, 1]
