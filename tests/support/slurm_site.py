"""Mulligan on the lab's two machines, as large as `real_slurm` has them, with Slurm's commands in /srv/bin."""

import json
import shutil

from support.lab import ACCOUNTS
from support.real_slurm import CPUS, MEBIBYTES, PARTITION

AS_OPERATOR = "export MULLIGAN_HOME=/var/lib/mulligan ONLY_ON_THE_NODE=1;"
WITH_OUR_COMMANDS = "export PATH=/srv/bin:$PATH;"
_CONFIGURATION = [
    {"kind": "Settings", "sharedFilesystem": True},
    {"kind": "Queue", "name": "lab"},
    {"kind": "RetryPolicy", "name": "strict", "retryLimit": 0},
    {"kind": "RetryPolicy", "name": "hard", "extends": "default", "growInPlace": False},
    {
        "kind": "Node",
        "name": "head",
        "resources": {"cpu": CPUS, "memory": f"{MEBIBYTES}Mi"},
        "labels": {"partition": PARTITION},
    },
]


def start_mulligan(machines):
    """Alice's jobs run as her. Her homes on the two machines are not one, and each has her key."""
    head, worker = machines
    (head.folder / "home/root/site.yaml").write_text("\n---\n".join(map(json.dumps, _CONFIGURATION)))
    head(
        "root",
        f"{AS_OPERATOR} chmod 1777 /srv; mulligan up --detach --listen -f site.yaml; mulligan key --for alice",
    )
    shutil.copy(head.folder / "var/mulligan/stack.access", worker.folder / "home/root")
    shutil.copytree(head.folder / "home/alice/.local", worker.folder / "home/alice/.local")
    worker("root", f"chown -R {ACCOUNTS['alice']} /home/alice")
    flags = f"--cpu {CPUS} --memory {MEBIBYTES}Mi --label partition={PARTITION} --access stack.access"
    worker.start("root", f"{AS_OPERATOR} exec mulligan node {flags}", "Ready")
    head("alice", "mulligan slurm /srv/bin")


def let_alice_in_by_ssh(machines):
    head, worker = machines
    head(
        "alice",
        "mkdir -p .ssh; ssh-keygen -q -N '' -t ed25519 -f .ssh/id_ed25519; cp .ssh/*.pub /srv/alice.pub",
    )
    head("alice", r"printf 'StrictHostKeyChecking no\nLogLevel error\n' >.ssh/config")
    worker("root", "mkdir /run/sshd; ssh-keygen -q -N '' -t ed25519 -f host")
    options = "-oAuthorizedKeysFile=/srv/alice.pub -oStrictModes=no"
    worker.start("root", f"exec /usr/sbin/sshd -D -e -f /dev/null -h ~/host {options}", "listening")
