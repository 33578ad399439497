"""Gives a step's tasks the PMIx server of Open MPI's `mpirun`, without which each rank would run alone.

`mpirun` starts a stand-in for each rank, on its task's host. The task takes the stand-in's variables,
and with them its place. The stand-in lives as long as the task, which is started like any other.
"""

import os
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from mulligan.adapters.slurm.host_lists import compress_counts
from mulligan.engine.errors import UnavailableError

# It holds its own pipe open only until a line says that its task holds it.
_STAND_IN = """\
set -e; trap '' HUP INT QUIT TERM USR1 USR2
folder=$(mktemp -d "$MULLIGAN_RESULT_FILE.rank.XXXXXXXX"); cd "$folder"; env -0 >env; mkfifo pipe
exec 3<>pipe 4<pipe; echo "$OMPI_COMM_WORLD_RANK $PWD"; cd /
read _ <&3; exec 3>&-; read _ <&4 || true"""
# The launcher has this, and so do the daemons that it starts with `srun`.
_SERVES_RANKS = "MULLIGAN_SERVES_RANKS"
TASK_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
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
    # Its own host must be among these, or it would not tell `srun` where its daemons go.
    room = {env["SLURMD_NODENAME"]: 1} | slots
    of_room = {"SLURM_NODELIST": ",".join(room), "SLURM_TASKS_PER_NODE": compress_counts(room.values())}
    env = {**env, **of_room, **_AS_ANYONE, _SERVES_RANKS: "1"}
    with shielding_a_server(env):
        process = subprocess.Popen(
            [launcher, "-n", str(len(hosts)), *placing, "sh", "-c", _STAND_IN],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    folders: dict[int, str] = {}
    for line in process.stdout or ():
        rank, _, folder = os.fsdecode(line).strip().partition(" ")
        if rank.isdecimal():
            folders[int(rank)] = folder
        if len(folders) == len(hosts):
            return process, folders
    said = process.communicate()[1].decode(errors="replace").strip()
    raise UnavailableError(f"Open MPI's {launcher} could not serve the ranks, so none was started:\n{said}")


@contextmanager
def shielding_a_server(env: Mapping[str, str]) -> Iterator[None]:
    """Block signals for a process started in here, if it serves ranks. They need it to save their work."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, TASK_SIGNALS if _SERVES_RANKS in env else ())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def take_over(folder: Path) -> tuple[dict[str, str], int]:
    """Return the variables of a stand-in, and the descriptor whose closing ends it."""
    entries = (entry.partition("=") for entry in os.fsdecode((folder / "env").read_bytes()).split("\0"))
    os.write(pipe := os.open(folder / "pipe", os.O_WRONLY | os.O_NONBLOCK), b"\n")
    shutil.rmtree(folder)
    return {name: value for name, _, value in entries if name.startswith(_OF_A_RANK)}, pipe
