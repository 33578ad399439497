import pytest

from mulligan.activities.store.store import Store


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    return Store(str(tmp_path / "store"), "namespace", "pool")


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"
