import os

import pytest

from support.releases import COMMITS, past_release

# The first of each format, and the latest. `tests/stored` replays the histories of all.
RELEASES = list(COMMITS) if os.environ.get("EVERY_RELEASE") else ["0.3.0", "0.4.0", [*COMMITS][-1]]


@pytest.fixture(scope="session", params=RELEASES)
def old_release(request, tmp_path_factory):
    return past_release(request.param, tmp_path_factory.mktemp("old-release"))
