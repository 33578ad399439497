"""`make test-cgroup2` runs the check_*.py files here, which plain `pytest` does not collect."""

import pytest

from cgroup2.guest import TEMPORAL_ADDRESS, booted
from cgroup2.image import debian_kernel
from support.server import bare_server


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    with bare_server(tmp_path_factory.mktemp("server")) as found:
        yield found


@pytest.fixture(scope="session")
def guest(request, tmp_path_factory, address):
    kernel = debian_kernel(request.config.cache.mkdir("kernels"))
    with booted(tmp_path_factory.mktemp("guest"), kernel, {TEMPORAL_ADDRESS: address}) as machine:
        assert machine("cat /proc/1/comm; stat -fc %T /sys/fs/cgroup").split() == ["systemd", "cgroup2fs"]
        print(machine("uname -srv; systemctl --version | sed 1q"), machine.as_user("id"), sep="\n")
        yield machine
