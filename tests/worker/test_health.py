import os
from types import SimpleNamespace
from unittest.mock import AsyncMock

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.options import NodeOptions
from mulligan.worker.health import HealthMonitor
from support.specs import GI, MI, node


async def test_a_node_is_out_while_its_disk_is_short_and_says_so_once(tmp_path, monkeypatch, caplog):
    reports = []
    setup = SimpleNamespace(spec=node("a"), dirs=NodeDirs(tmp_path), options=NodeOptions)
    monitor = HealthMonitor(setup, SimpleNamespace(report_health=reports.append), AsyncMock())
    for free, inodes in ((GI, 5000), (100 * MI, 5000), (0, 5000), (GI, 5000), (GI, 3)):
        disk = SimpleNamespace(f_frsize=1, f_blocks=100 * GI, f_bavail=free, f_files=10**6, f_favail=inodes)
        monkeypatch.setattr(os, "statvfs", lambda _, disk=disk: disk)
        await monitor.check()
    assert reports == [
        f"The disk of {tmp_path} has under 128Mi free.",
        None,
        f"The disk of {tmp_path} has run out of inodes.",
    ]
    assert caplog.text.count("takes no work") == 2
