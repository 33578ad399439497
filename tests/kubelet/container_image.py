"""One image, from this machine's busybox. It is the pause container too.

For `python`, every container gets this machine's interpreter and Mulligan as mounts.
"""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

IMAGE = "localhost/test:1"
# The store's client needs some, even for plain HTTP.
_ROOTS = "etc/ssl/certs/ca-certificates.crt"


def _archive(files, links=()):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in dict(links).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return whole.getvalue()


def write_image(path):
    """As `docker save` would."""
    busybox = shutil.which("busybox")
    applets = set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}
    links = {f"bin/{each}": "busybox" for each in applets} | {"lib": "usr/lib", "lib64": "usr/lib64"}
    layer = _archive(
        {"bin/busybox": Path(busybox).read_bytes(), _ROOTS: Path("/", _ROOTS).read_bytes()}, links
    )
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": [f"PATH=/bin:{Path(sys.executable).parent}"], "Cmd": ["sleep", "1000000"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    path.write_bytes(
        _archive({"layer.tar": layer, "config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()})
    )  # fmt: skip
