"""What `srun` takes. A script is checked against it when it is submitted, and each call when it is made."""

from collections.abc import Sequence

from mulligan.adapters.slurm.flags import Flags
from mulligan.engine.errors import InputError

_READ = "output/o= error/e= open-mode= ntasks/n= nodes/N= ntasks-per-node= cpus-per-task/c= overlap"
# With one task, inside the job's own limits, these change nothing.
_WITHOUT_EFFECT = (
    "cpu-bind= cpu_bind= distribution/m= exact exclusive hint= job-name/J= kill-on-bad-exit/K? label/l mem= "
    "mem-per-cpu= mpi= quiet/Q unbuffered/u verbose/v wait/W="
)
_FLAGS = Flags(f"{_READ} {_WITHOUT_EFFECT}")
_ONE_TASK_ONLY = (
    "Mulligan's `srun` starts one task, and no MPI. On one node, `mpirun` or `torchrun` can start more."
)


def read_srun(words: Sequence[str], tasks_of_job: str) -> tuple[dict[str, str], list[str]]:
    """Split the words of an `srun` call into its flags and its command."""
    flags, command = _FLAGS.read(words)
    given = dict(flags)
    tasks = given.get("ntasks", given.get("ntasks-per-node", tasks_of_job))
    for flag, count in (("ntasks", tasks), ("nodes", given.get("nodes", "1"))):
        if count != "1":
            raise InputError(f"--{flag}={count}: {_ONE_TASK_ONLY}")
    return given, command
