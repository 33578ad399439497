"""Gives a step's tasks the PMIx server of Open MPI's `mpirun`, without which each rank would run alone.

`mpirun` starts a stand-in for each rank, on its task's host. The task takes the stand-in's variables,
and with them its place. The stand-in lives as long as the task, which is started like any other.
"""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from mulligan.adapters.slurm.host_lists import compress_counts
from mulligan.engine.errors import UnavailableError

# It holds its own pipe open only until a line says that its task holds it.
_STAND_IN = """\
set -e; trap '' USR1 USR2
folder=$(mktemp -d /tmp/mulligan-rank.XXXXXXXX); env -0 >$folder/env; mkfifo $folder/pipe
exec 3<>$folder/pipe 4<$folder/pipe; echo $OMPI_COMM_WORLD_RANK $folder
read _ <&3; exec 3>&-; read _ <&4 || true"""
_OF_A_RANK = ("OMPI_", "OPAL_", "ORTE_", "PMIX_", "PRTE_")
# It may run as root, since the job does.
_AS_ANYONE = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def start_stand_ins(
    launcher: str, hosts: Sequence[str], env: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], dict[int, str]]:
    """`hosts` has the host of each rank. Return the launcher, and the folder of each rank's stand-in."""
    slots = Counter(hosts)
    placing = ["--host", ",".join(f"{host}:{count}" for host, count in slots.items())]
    if list(slots.elements()) != list(hosts):
        placing = ["--map-by", "seq", "--host", ",".join(hosts)]
    room = {"SLURM_NODELIST": ",".join(slots), "SLURM_TASKS_PER_NODE": compress_counts(slots.values())}
    process = subprocess.Popen(
        [launcher, "-n", str(len(hosts)), *placing, "sh", "-c", _STAND_IN],
        env={**env, **room, **_AS_ANYONE},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    folders: dict[int, str] = {}
    for line in process.stdout or ():
        rank, _, folder = os.fsdecode(line).strip().partition(" ")
        if rank.isdecimal():
            folders[int(rank)] = folder
        if len(folders) == len(hosts):
            return process, folders
    raise UnavailableError(f"Open MPI's {launcher} could not make room for the ranks, so none was started.")


def take_over(folder: Path) -> tuple[dict[str, str], int]:
    """Return the variables of a stand-in, and the descriptor whose closing ends it."""
    entries = (entry.partition("=") for entry in os.fsdecode((folder / "env").read_bytes()).split("\0"))
    os.write(pipe := os.open(folder / "pipe", os.O_WRONLY | os.O_NONBLOCK), b"\n")
    shutil.rmtree(folder)
    return {name: value for name, _, value in entries if name.startswith(_OF_A_RANK)}, pipe
