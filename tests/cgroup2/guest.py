"""An emulated machine with systemd and cgroup v2. It reads a few of the host's folders, and reaches a few ports."""

import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from cgroup2.image import initramfs

ROOT = Path(__file__).parents[2]
TEMPORAL_ADDRESS = "10.0.2.100:7233"
_END = "the command ended with"
# Hardening that only costs time under emulation.
_QUICKER = "norandmaps mitigations=off init_on_alloc=0"


class Guest:
    def __init__(self, qemu, console):
        self._qemu, self._console = qemu, console

    def __call__(self, command):
        """Runs a shell command as root, and returns what it printed."""
        self._qemu.stdin.write(f"sh -ec {shlex.quote(command)} </dev/null; printf '\\n{_END} %s\\n' $?\n")
        self._qemu.stdin.flush()
        output = ""
        while not (line := self._qemu.stdout.readline()).startswith(_END):
            assert line, f"The guest has stopped.\n{self._console.read_text(errors='replace')}"
            output += line
        assert line.split()[-1] == "0", f"{command}\n{output}"
        return output.strip()

    def until(self, command):
        """Wait until the command succeeds. Looks are rare, since each look takes the one slow CPU."""
        return self(f"timeout 540 sh -c {shlex.quote(f'until {command}; do sleep 2; done')}")

    def as_user(self, *words):
        """In a login session of the unprivileged user."""
        return self(f"cd {shlex.quote(str(ROOT))}; runuser -u mulligan -- {shlex.join(map(str, words))}")


def shared_folders(*more):
    wanted = {Path("/usr"), Path(sys.base_prefix), Path(sys.prefix), ROOT, *more}
    return sorted(each for each in wanted if not wanted & set(each.parents))


@contextmanager
def booted(folder, kernel, outward, *, inward=(), shares=(), disk_bytes=256 << 20, real_time=True):
    """Boot a guest, whose disk outlasts it. `outward` leads from its addresses to the host's. `inward` lists ports.

    Without `real_time`, its clock counts instructions, so it seems equally fast however busy the host is.
    """
    shares, console = shared_folders(*shares), folder / "console.log"
    network = ",".join([
        "user,model=virtio-net-pci,restrict=on",
        *(f"guestfwd=tcp:{inside}-cmd:busybox nc {outside.replace(':', ' ')}" for inside, outside in outward.items()),
        *(f"hostfwd=tcp:127.0.0.1:{port}-:{port}" for port in inward),
    ])  # fmt: skip
    command = [
        "qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "2G",
        "-nodefaults", "-no-reboot", "-display", "none", "-serial", f"file:{console}",
        "-kernel", *kernel.glob("boot/vmlinuz-*"), "-initrd", initramfs(folder, kernel, shares),
        "-append", f"console=ttyS0 panic=-1 quiet systemd.journald.forward_to_console {_QUICKER}",
        "-nic", network,
        "-chardev", "stdio,id=shell", "-device", "virtio-serial", "-device", "virtserialport,chardev=shell",
    ]  # fmt: skip
    if not real_time:
        command += ["-icount", "shift=1"]
    for number, path in enumerate(shares):
        command += ["-virtfs", f"local,path={path},mount_tag=share{number},security_model=none,readonly=on"]
    for disk, size in ((folder / "files.img", disk_bytes), (folder / "swap.img", 256 << 20)):
        with disk.open("ab") as sparse:
            sparse.truncate(size)
        command += ["-drive", f"file={disk},format=raw,if=virtio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as qemu:
        try:
            yield Guest(qemu, console)
        finally:
            qemu.kill()
