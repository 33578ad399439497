import pytest

from chaos.cluster import cluster_in, patiently
from mulligan.client import Client
from mulligan.client.internal.pool.client import PoolClient
from support.program import mulligan_in
from support.server import bare_server


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with bare_server(tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture
def mulligan(tmp_path):
    with mulligan_in(tmp_path) as program:
        yield program


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    async with cluster_in(tmp_path, nodes="a", workers=1) as started:
        monkeypatch.setenv("MULLIGAN_KEY_FILE", str(started.key))
        started.client, started.pool = (
            Client(started.temporal, pool="default"),
            PoolClient(started.temporal, "default"),
        )
        await patiently(started.pool.nodes, bool)
        yield started
