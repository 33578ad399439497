import asyncio
from contextlib import ExitStack

import pytest

from cluster.control_plane import JOBS, control_plane
from cluster.kubelet import kubelet_of
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import connect_to
from support.program import mulligan_in, shared_key
from support.server import bare_server
from support.waiting import until


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as started:
        yield started


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with bare_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


class Site:
    """A new pool, with its worker running, and a cluster with no nodes yet."""

    def __init__(self, plane, kubelet, user, host):
        self.plane, self.kubelet, self.user, self.host = plane, kubelet, user, host
        host.env["KUBECONFIG"] = str(plane.kubeconfig("agent", token=plane.token_of("mulligan", "agent")))

    def agent(self, *flags):
        return self.host.start("node", "--kubernetes", *flags, until_said="Ready")

    def apply(self, *documents):
        self.user("apply", "-f", self.user.file(*documents))

    def submit(self, *jobs):
        return self.user.submit({"jobs": list(jobs)})

    def ended(self, *jobs, status=0):
        found = {each["id"]: each for each in self.user.json("wait", *jobs, status=status)["jobs"]}
        return [found[job] for job in jobs]

    def running(self, job, attempt=1):
        """Its pod, once that has written a line."""

        def has_spoken(runs):
            return len(runs) >= attempt and any(
                each.lines for each in list(runs[attempt - 1].containers.values())
            )

        return until(lambda: self.kubelet.runs_of(job), has_spoken)[attempt - 1]

    def nodes(self):
        async def ask():
            client = await connect_to({"target_host": self.user.env["TEMPORAL_ADDRESS"]})
            return await PoolClient(client, self.user.env["MULLIGAN_POOL"]).nodes()

        return {node.name: node for node in asyncio.run(ask())}


@pytest.fixture
def site(plane, temporal, tmp_path):
    env = {"TEMPORAL_ADDRESS": temporal, "MULLIGAN_POOL": tmp_path.name, **shared_key(tmp_path)}
    with ExitStack() as resources:
        kubelet = resources.enter_context(kubelet_of(plane, tmp_path))
        user, host = (
            resources.enter_context(mulligan_in(tmp_path / name, **env)) for name in ("user", "host")
        )
        user.start("worker")
        yield Site(plane, kubelet, user, host)
        for agent in host.started:
            assert "Traceback" not in agent.said(), agent.said()
    for kind in ("resourcequotas", "limitranges", "pods"):
        for namespace in (JOBS, "default"):
            plane.delete(f"namespaces/{namespace}/{kind}", gracePeriodSeconds=0)
    plane.delete("nodes")
