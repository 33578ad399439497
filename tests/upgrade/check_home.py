"""A past release's embedded stack, opened by this one."""

from support.program import hog, mulligan_in
from support.releases import changed_release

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
        waiting_for = mulligan.file(
            {"jobs": [{"name": "later", "command": "true", "nodeSelector": {"a": "b"}}]}
        )
        [waiting] = mulligan("submit", waiting_for).stdout.split()
        before = [mulligan.json(*command) for command in (["stats"], ["get", "policies"], ["ls"])]

        mulligan.env["PYTHONPATH"] = changed_release(tmp_path / "new-release")
        assert [mulligan.json(*command) for command in (["stats"], ["get", "policies"], ["ls"])] == before
        node = {"kind": "Node", "name": "b", "labels": {"a": "b"}, "resources": {"cpu": 1, "memory": "1Gi"}}
        mulligan.start("up", "-f", mulligan.file(node), until_said="Ready")
        [sized] = mulligan.submit({"jobs": [hungry]})
        mulligan("wait", sized, waiting)
        assert [len(mulligan.json("show", job)["attempts"]) for job in (sized, waiting)] == [1, 1]
