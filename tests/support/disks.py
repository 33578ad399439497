"""Real small disks."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def mounted(folder, *words):
    folder.mkdir(parents=True, exist_ok=True)
    if os.geteuid() or subprocess.run(["mount", *words, folder]).returncode:
        pytest.skip("It needs root, to mount.")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def small_disk(folder, size="64M", inodes=2000):
    if not shutil.which("mkfs.ext4"):
        pytest.skip("It needs mkfs.ext4.")
    image = folder.with_suffix(".ext4")
    subprocess.run(["mkfs.ext4", "-q", "-m", "0", "-N", str(inodes), image, size], check=True)
    with mounted(folder, "-o", "loop", image):
        yield folder


def write(path, mebibytes, modified=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * (mebibytes << 20))
    if modified is not None:
        os.utime(path, (modified, modified))
    return path
