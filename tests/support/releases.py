"""Other releases of the program. Each is a folder that takes the installed one's place on PYTHONPATH."""

import shutil
import subprocess
import sys
from pathlib import Path

from mulligan.engine.pool.revision import REVISION
from mulligan.engine.protocol import PROTOCOL

ROOT = Path(__file__).parents[2]
COMMITS = {
    "0.3.0": "a2eb7d7",
    "0.4.0": "4b365af",
    "0.5.0": "ae90525",
    "0.6.0": "044ee25",
    "0.7.0": "3a8ad6a",
    "0.8.0": "451680c",
    "0.9.0": "0ea05e9",
    "0.10.0": "8795618",
    "0.11.0": "78873da",
    "0.12.0": "0614097",
}
# What those releases need, and this one does not install.
FORMER_DEPENDENCIES = ("obstore>=0.12,<0.13", "pathspec>=1,<2")


def past_release(version, folder):
    (source := folder / "source").mkdir(parents=True)
    archive = subprocess.run(["git", "archive", COMMITS[version]], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        folder / "site",
        source,
        *FORMER_DEPENDENCIES,
    ]
    subprocess.run(install, check=True)
    return str(folder / "site")


def changed_release(folder, *, revision=REVISION, protocol=PROTOCOL):
    """This one, but it places a job on the node that fits it most loosely."""
    engine = shutil.copytree(ROOT / "engine", folder / "mulligan" / "engine")
    tightest_first = "self._index(shape).with_room(position(shape.resources))"
    _replace(engine / "scheduling" / "node_set.py", tightest_first, f"reversed(list({tightest_first}))")
    _replace(engine / "pool" / "revision.py", f"REVISION = {REVISION}", f"REVISION = {revision}")
    _replace(engine / "protocol.py", f"PROTOCOL = {PROTOCOL}", f"PROTOCOL = {protocol}")
    return str(folder)


def _replace(file, old, new):
    source = file.read_text()
    assert old in source, f"{file} no longer has {old}"
    file.write_text(source.replace(old, new))


def with_fields_of(old, new):
    """A later release may add fields to JSON. This is the new value without those."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_fields_of(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(with_fields_of, old, new))
    return new
