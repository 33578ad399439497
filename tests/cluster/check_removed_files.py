"""A pod whose attempt's folder is removed under it."""

import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_whose_folder_is_removed_is_deleted_and_lost_and_never_made_again(site, restarts):
    site.kubelet.add_node("a")
    agent = site.agent()
    [job] = site.submit({"image": "any", "failFast": True, "command": "echo up; exec sleep 600"})
    site.running(job)
    if restarts:
        agent.kill()
        agent.wait()
    [jobs] = Path(site.host.env["MULLIGAN_HOME"]).glob("**/nodes/a/jobs")
    shutil.rmtree(jobs, ignore_errors=True)
    if restarts:
        site.agent()
    [attempt] = site.ended(job, status=1)[0]["attempts"]
    assert (attempt["subcategory"], len(site.kubelet.runs)) == ("lease-expired", 1)
    assert "files were removed" in attempt["message"]
