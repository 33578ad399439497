from contextlib import closing

import pytest

from mulligan.activities.node.process.forkserver import ForkServer
from mulligan.worker.host import cgroup_parent
from support.supervised import Attempt


@pytest.fixture(scope="module")
def fork_server(tmp_path_factory):
    with closing(ForkServer(tmp_path_factory.mktemp("fork-server"))) as started:
        yield started


@pytest.fixture(params=["cgroup", "watchdog"])
def attempt(request, tmp_path, fork_server):
    parent = cgroup_parent() if request.param == "cgroup" else None
    if request.param == "cgroup" and not parent:
        pytest.skip("no cgroup can be made here")
    return Attempt(tmp_path, parent, fork_server)
