import os

import pytest
from hypothesis import HealthCheck, settings

from support.server import bare_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _fail_if_skipped(report):
    """With FAIL_SKIPS set, as it is in CI, a test that did not run has failed."""
    if report.skipped and os.environ.get("FAIL_SKIPS"):
        # pytest does not count a failure that has `wasxfail`.
        reason = vars(report).pop("wasxfail", None) or report.longrepr
        report.outcome, report.longrepr = "failed", f"FAIL_SKIPS is set, and this was skipped: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session", autouse=True)
def _home_of_our_own(tmp_path_factory):
    """The developer's own home has a key, which would sign the tests' jobs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULLIGAN_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def bare_address(tmp_path):
    with bare_server(tmp_path) as address:
        yield address
