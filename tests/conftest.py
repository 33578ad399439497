import pytest
from hypothesis import HealthCheck, settings

from support.server import bare_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def bare_address(tmp_path):
    with bare_server(tmp_path) as address:
        yield address
