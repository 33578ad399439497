"""Every option of `srun`, by what becomes of it."""

from collections.abc import Mapping, Sequence

from mulligan.adapters.slurm.flags import Flags, names_in
from mulligan.engine.errors import InputError

_READ = (
    "chdir/D= cpus-per-task/c= distribution/m= error/e= exact exclude/x= exclusive? export= gpus/G= "
    "gpus-per-node= gpus-per-task= gres= immediate/I? input/i= job-name/J= jobid= kill-on-bad-exit/K? "
    "label/l mpi= multi-prog nodelist/w= nodes/N= ntasks/n= ntasks-per-gpu= ntasks-per-node= open-mode= "
    "output/o= overcommit/O overlap preserve-env/E pty? quiet/Q relative/r= tasks-per-node= time/t= "
    "unbuffered/u wait/W="
)
# Inside a job these change nothing in Slurm either, or only bind, account or share out the job's memory.
_WITHOUT_EFFECT = (
    "accel-bind= account/A= acctg-freq= bb= bbf= bcast? bcast-exclude= begin/b= cluster-constraint= "
    "clusters/M= comment= compress? constraint/C= contiguous cpus-per-gpu= core-spec/S= cores-per-socket= "
    "cpu-bind= cpu-freq= cpu_bind= deadline= delay-boot= dependency/d= disable-status/X external-launcher "
    "extra= extra-node-info/B= gpu-bind= gpu-freq= gpus-per-socket= gres-flags= hint= hold/H interactive "
    "licenses/L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mem_bind= "
    "mincpus= msg-timeout= network= nice? no-kill/k? ntasks-per-core= ntasks-per-socket= oom-kill-step? "
    "oversubscribe/s partition/p= power= prefer= priority= profile= propagate? qos/q= quit-on-interrupt "
    "reboot reservation= resv-ports? segment= send-libs? signal= slurmd-debug= sockets-per-node= spread-job "
    "switches= thread-spec= threads/T= threads-per-core= time-min= tmp= tres-bind= tres-per-task= "
    "use-min-nodes verbose/v wait-for-children wckey= whole x11?"
)
# Without these a step would do something else than was asked.
_LACKING = (
    "container= container-id= container-image= container-mounts= container-name= container-workdir= epilog= "
    "gid= het-group= no-allocate/Z prolog= task-epilog= task-prolog= test-only uid="
)
SRUN_FLAGS = Flags(f"{_READ} {_WITHOUT_EFFECT} {_LACKING}")
_FROM_VARIABLES = {
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_DISTRIBUTION": "distribution",
    "SLURM_EXACT": "exact",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_MPI_TYPE": "mpi",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_OVERLAP": "overlap",
    "SLURM_UNBUFFEREDIO": "unbuffered",
}


def read_srun(words: Sequence[str], env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Split the words of an `srun` call into its options and its command."""
    flags, command = SRUN_FLAGS.of_command(words, anywhere=False)
    given = {name: env[variable] for variable, name in _FROM_VARIABLES.items() if env.get(variable)}
    given |= {"ntasks-per-node" if name == "tasks-per-node" else name: value for name, value in flags}
    lacking = [f"--{name}" for name in names_in(_LACKING) if name in given]
    if given.get("distribution", "").startswith("arbitrary"):
        lacking.append("--distribution=arbitrary")
    if env.get("SLURM_HOSTFILE") and "nodelist" not in given:
        lacking.append("SLURM_HOSTFILE")
    if ":" in command:
        lacking.append("`:`, which parts a heterogeneous step")
    if lacking:
        raise InputError(f"Mulligan lacks Slurm's {lacking[0]}, so the step was not run.")
    return given, command
