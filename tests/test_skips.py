"""FAIL_SKIPS, which CI sets."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SKIPS = """
import pytest
@pytest.fixture
def absent(): pytest.skip("no such program")
def test_passes(): pass
def test_in_its_body(): pytest.skip("no such program")
def test_in_a_fixture(absent): pass
@pytest.mark.skipif(True, reason="no such program")
def test_by_a_mark(): pass
@pytest.mark.xfail
def test_expected_to_fail(): assert False
"""


@pytest.mark.parametrize(
    ("fail_skips", "workers", "status", "summary"),
    [
        ("", 0, 0, "1 passed, 4 skipped, 1 xfailed"),
        ("1", 0, 1, "2 failed, 1 passed, 3 errors"),
        ("1", 1, 1, "2 failed, 1 passed, 3 errors"),
    ],
    ids=["unset", "set", "set, under xdist"],
)
def test_every_kind_of_skip_fails_if_that_is_asked_for(tmp_path, fail_skips, workers, status, summary):
    (tmp_path / "test_cases.py").write_text(SKIPS)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('no_such_module')")
    plugins = "-p", "conftest", "-p", "xdist.plugin", f"--numprocesses={workers}"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--continue-on-collection-errors", *plugins],
        cwd=tmp_path,
        env=os.environ | {"FAIL_SKIPS": fail_skips, "PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
    )  # fmt: skip
    assert (done.returncode, summary in done.stdout) == (status, True), done.stdout
    assert ("no such program" in done.stdout) == bool(fail_skips)
