"""`make test-kubelet` runs the check_*.py files here, which plain `pytest` does not collect."""

import json
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest

from cluster.control_plane import JOBS, control_plane
from kubelet.container_image import IMAGE
from kubelet.guest_node import STORE, guest_node
from support.program import mulligan_in, shared_key
from support.s3 import BUCKET, s3_server
from support.server import bare_server
from support.waiting import until

REPORTED = Path(__file__).parents[1] / "engine/pods/reported"


class Site:
    def __init__(self, plane, node, user):
        self.plane, self.node, self.user = plane, node, user
        # By job: each version of each of its pods, in order.
        self.seen = {}

    def watch(self):
        with (
            suppress(httpx2.HTTPError),
            self.plane.http.stream(
                "GET", f"/api/v1/namespaces/{JOBS}/pods?watch=true", timeout=None
            ) as events,
        ):
            for line in events.iter_lines():
                pod = json.loads(line)["object"]
                self.seen.setdefault(pod["metadata"]["annotations"]["mulligan/job-id"], []).append(pod)

    def submit(self, command=None, memory="32Mi", **fields):
        job = {"command": command, "image": IMAGE, "resources": {"memory": memory}} if command else {}
        return self.user.submit({"jobs": [job | fields]})[0]

    def ended(self, job):
        has_ended = lambda record: record["state"] in ("Succeeded", "Failed")  # noqa: E731
        self.user.start("wait", job).wait(1500)
        return until(lambda: self.user.json("show", job), has_ended)

    def log(self, job, attempt=None):
        return self.user("logs", job, *(["--attempt", str(attempt)] if attempt else [])).stdout

    def until_said(self, job, words):
        until(lambda: "Running" in [pod["status"]["phase"] for pod in self.seen.get(job, ())], seconds=600)
        until(lambda: words in self.log(job), seconds=600)

    def record(self, name, job, holds=lambda pod: True):
        """The last version of the job's first pod that was not being deleted, for the quick tests."""
        first = self.seen[job][0]["metadata"]["uid"]
        *_, pod = (
            each
            for each in self.seen[job]
            if each["metadata"]["uid"] == first
            and "deletionTimestamp" not in each["metadata"]
            and holds(each)
        )
        if os.environ.get("RECORD"):
            spec = {
                key: [{field: each[field] for field in ("name", "restartPolicy", "resources") if field in each} for each in pod["spec"][key]]
                for key in ("initContainers", "containers") if key in pod["spec"]
            }  # fmt: skip
            for status in (
                *pod["status"].get("initContainerStatuses", ()),
                *pod["status"].get("containerStatuses", ()),
            ):
                status.pop("volumeMounts", None)
            kept = {
                "metadata": {},
                "spec": spec | {"nodeName": pod["spec"]["nodeName"]},
                "status": pod["status"],
            }
            REPORTED.mkdir(exist_ok=True)
            (REPORTED / f"{name}.json").write_text(json.dumps(kept, indent=1) + "\n")
        return pod


@pytest.fixture(scope="session")
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with ExitStack() as resources:
        plane = resources.enter_context(control_plane(folder("plane")))
        store = resources.enter_context(s3_server(folder("store")))
        address = store["AWS_ENDPOINT_URL"].removeprefix("http://")
        node = resources.enter_context(
            guest_node(plane, folder("guest"), request.config.cache.mkdir("kernels"), address)
        )
        env = store | {
            "TEMPORAL_ADDRESS": resources.enter_context(bare_server(folder("temporal"))),
            "KUBECONFIG": str(plane.kubeconfig("agent", token=plane.token_of("mulligan", "agent"))),
        }
        variables = store | {"AWS_ENDPOINT_URL": f"http://{STORE}"}
        plane.create(
            {"kind": "Secret", "metadata": {"name": "store", "namespace": JOBS}, "stringData": variables}
        )
        user = resources.enter_context(mulligan_in(folder("user"), **env, **shared_key(folder("key"))))
        user.start("worker", until_said="Ready")
        agent = user.start(
            "node", "--kubernetes", "--sample-memory", "--store-image", IMAGE, "--store-secret", "store", until_said="Ready"
        )  # fmt: skip
        user("apply", "-f", user.file({"kind": "Settings", "store": f"s3://{BUCKET}"}))
        threading.Thread(target=(site := Site(plane, node, user)).watch, daemon=True).start()
        yield site
        assert "Traceback" not in agent.said(), agent.said()
