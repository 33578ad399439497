"""`make test-cgroup2` runs the check_*.py files here, which plain `pytest` does not collect."""

from contextlib import ExitStack

import pytest

from cgroup2.guest import booted
from cgroup2.image import debian_kernel


@pytest.fixture(scope="module")
def boot(request, tmp_path_factory):
    """Boots a guest that lasts for the file's tests."""
    kernel = debian_kernel(request.config.cache.mkdir("kernels"))

    def start(outward, **options):
        guest = running.enter_context(booted(tmp_path_factory.mktemp("guest"), kernel, outward, **options))
        assert guest("cat /proc/1/comm; stat -fc %T /sys/fs/cgroup").split() == ["systemd", "cgroup2fs"]
        print(guest("uname -srv; systemctl --version | sed 1q"), guest.as_user("id"), sep="\n")
        return guest

    with ExitStack() as running:
        yield start
