"""What a node's agent checks as it starts."""

import threading
from pathlib import Path

import pytest

from mulligan.engine.errors import InputError
from mulligan.worker import node_agent


async def test_a_missing_shared_folder_is_refused_and_a_hung_one_is_only_logged(
    tmp_path, monkeypatch, caplog
):
    with pytest.raises(InputError, match="is not a folder"):
        await node_agent.check_shared_dir(tmp_path / "missing", None)
    mount = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(node_agent, "_SHARED_DIR_SECONDS", 0.05)
        patch.setattr(Path, "is_dir", lambda _: mount.wait())
        await node_agent.check_shared_dir(tmp_path, None)
    mount.set()
    assert "did not answer" in caplog.text
