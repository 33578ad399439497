"""HyperQueue as it comes: no journal and no limits, and two files of output for each task."""

import importlib.util
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from rigs import SLOTS, new_rig

OWN_NETWORK = ["unshare", "--net", "--uts", "--map-root-user"]


def why_skipped():
    if not importlib.util.find_spec("hyperqueue"):
        return "hyperqueue not installed"
    tried = subprocess.run([*OWN_NETWORK, "true"], capture_output=True, text=True)
    return f"no network namespace: {tried.stderr.strip()}" if tried.returncode else None


@asynccontextmanager
async def hyperqueue(slots=SLOTS):
    with new_rig() as rig:
        driver = Path(__file__).with_name("hyperqueue_driver.py")
        rig.run = rig.start_driver(*OWN_NETWORK, sys.executable, driver, rig.folder, str(slots))
        await rig.run(3)
        yield rig
