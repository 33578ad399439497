"""What the guest boots from: Debian's kernel, and an initramfs."""

import re
import shutil
import subprocess
from pathlib import Path

# Each comes after those that it needs. A kernel may have some built in.
MODULES = [
    "virtio_ring", "virtio", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci", "virtio_console",
    "failover", "net_failover", "virtio_net", "netfs", "fscache", "9pnet", "9pnet_virtio", "9p",
    "virtio_blk", "crc16", "crc32c_generic", "mbcache", "jbd2", "ext4", "overlay", "veth",
]  # fmt: skip


def debian_kernel(cache):
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    return debian_package(cache, re.search(r"linux-image-\d\S+", depends)[0])


def debian_package(cache, package):
    """Its folder. It is unpacked and not installed."""
    if not (cache / package).exists():
        subprocess.run(["apt-get", "download", package], cwd=cache, check=True)
        [archive] = cache.glob(f"{package}_*.deb")
        subprocess.run(["dpkg", "--extract", archive, cache / "partial"], check=True)
        (cache / "partial").rename(cache / package)
        archive.unlink()
    return cache / package


def initramfs(folder, kernel, mount_points):
    """The guest mounts share0 at the first of `mount_points`, and so on."""
    tree, archive = folder / "initramfs", folder / "initramfs.cpio"
    for name in ("bin", "dev", "modules"):
        (tree / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(shutil.which("busybox"), tree / "bin")
    shutil.copy(Path(__file__).with_name("init"), tree)
    available = {path.name.partition(".")[0]: path for path in kernel.rglob("*.ko*")}
    for number, module in enumerate(available[name] for name in MODULES if name in available):
        shutil.copy(module, tree / "modules" / f"{number:02}-{module.name}")
    (tree / "shares").write_text("".join(f"share{n} {point}\n" for n, point in enumerate(mount_points)))
    subprocess.run(f"find . | cpio --quiet -o -H newc > ../{archive.name}", shell=True, cwd=tree, check=True)
    return archive
