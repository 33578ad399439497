import pytest

from support.releases import COMMITS, past_release


@pytest.fixture(scope="session", params=COMMITS)
def old_release(request, tmp_path_factory):
    return past_release(request.param, tmp_path_factory.mktemp("old-release"))
