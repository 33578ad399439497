"""Tells whether a step is of Open MPI, and gives that the hosts of a job."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mulligan.adapters.slurm.host_lists import expand_counts
from mulligan.engine.errors import InputError

_WORDS_SEARCHED, _MOST_SCRIPT_BYTES = 6, 1 << 20


def variables_for_shared_hosts(env: Mapping[str, str], file: Path) -> dict[str, str]:
    """Give Open MPI a job's hosts in a file, if some of its nodes are one host. It would count only one."""
    hosts, slots = env["SLURM_JOB_NODELIST"].split(","), Counter[str]()
    for host, tasks in zip(hosts, expand_counts(env["SLURM_TASKS_PER_NODE"]), strict=True):
        slots[host] += tasks
    if len(slots) == len(hosts):
        return {}
    file.write_text("".join(f"{host} slots={count}\n" for host, count in slots.items()))
    files = dict.fromkeys(("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"), str(file))
    return files | dict.fromkeys(("OMPI_MCA_ras", "PRTE_MCA_ras"), "^slurm")


def launcher_for(commands: Sequence[Sequence[str]], mpi: str, cwd: Path) -> str | None:
    """Return Open MPI's launcher if a command is one of its programs, or may be and `--mpi` says so."""
    words = dict.fromkeys(word for command in commands for word in command[:_WORDS_SEARCHED])
    evidence = b"" if mpi == "none" else b" ".join(_libraries_of(word, cwd) for word in words)
    is_linked = b"libmpi.so" in evidence and b"libopen-pal" in evidence
    may_be = (mpi.startswith("pmix") or b"mpi4py" in evidence) and b"libmpi" not in evidence
    for name in ("mpirun", "mpirun.openmpi") if is_linked else ("mpirun",) if may_be else ():
        # Called by its path, it would put its own folder on PATH, before our `srun`.
        if re.search(b"Open MPI|OpenRTE", _output_of([name, "--version"])):
            return name
    if is_linked:
        raise InputError(
            "this program needs Open MPI's mpirun on PATH, to start it as one job of several ranks."
        )
    return None


def _libraries_of(word: str, cwd: Path) -> bytes:
    """Return what a program links to, or `mpi4py` if a script or a word names that."""
    content = word.encode(errors="replace")
    with suppress(OSError, ValueError):
        if (file := cwd / (word if "/" in word else shutil.which(word) or word)).is_file():
            with file.open("rb") as stream:
                content = stream.read(_MOST_SCRIPT_BYTES)
            if content.startswith(b"\x7fELF"):
                return _output_of(["ldd", str(file.absolute())])
    return b"mpi4py" if b"mpi4py" in content else b""


def _output_of(command: list[str]) -> bytes:
    with suppress(OSError):
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
    return b""
