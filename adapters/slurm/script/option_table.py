"""Every option of `sbatch`, by what becomes of it."""

from mulligan.adapters.slurm.flags import Flags, names_in

_READ = (
    "account/A= array/a= begin/b= chdir/D= comment= constraint/C= cpus-per-gpu= cpus-per-task/c= "
    "dependency/d= error/e= exclude/x= exclusive? export= gpus/G= gpus-per-node= gpus-per-task= gres= "
    "input/i= job-name/J= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? no-requeue nodelist/w= nodes/N= "
    "ntasks/n= ntasks-per-gpu= ntasks-per-node= open-mode= output/o= overcommit/O parsable partition/p= "
    "propagate? quiet/Q requeue? signal= tasks-per-node= test-only time/t= wait/W wait-all-nodes= workdir= "
    "wrap= distribution/m="
)
_IGNORED = (
    "acctg-freq= batch= cluster-constraint= clusters/M= consolidate-segments contiguous core-spec/S= "
    "cores-per-socket= cpu-freq= delay-boot= extra= extra-node-info/B= get-user-env? "
    "gpu-bind= gpu-freq= gres-flags= hint= ignore-pbs kill-on-invalid-dep= licenses/L= mail-type= mail-user= "
    "mcs-label= mem-bind= network= no-kill/k? ntasks-per-core= ntasks-per-socket= oom-kill-step? "
    "oversubscribe/s power= prefer= priority= profile= qos/q= reboot reservation= resv-ports? segment= "
    "sockets-per-node= spread-job spread-segments stepmgr switches= thread-spec= threads-per-core= time-min= "
    "tmp= tres-bind= use-min-nodes verbose/v wckey= x11?"
)
_REFUSED = {
    "deadline=": "a job waits until it fits. Give it --time, and cancel it if it is too late.",
    "hold/H": "nothing would release it. Use --begin or --dependency.",
    "bb= bbf=": "there are no burst buffers. Copy the files in the script.",
    "container= container-id= container-image= container-mounts=": "start the container in the script.",
    "export-file=": "name the variables in --export.",
    "gid= uid=": "a job runs as the person whose key signed it, or as its node's user.",
    "gpus-per-socket= resources= tres-per-task=": "give --gpus-per-node and --cpus-per-task.",
    "nodefile/F=": "name the nodes in --nodelist.",
}

SBATCH_FLAGS = Flags(" ".join((_READ, _IGNORED, *_REFUSED)))
_NOT_OF_SALLOC = (
    "array batch error export export-file get-user-env ignore-pbs input no-requeue open-mode output parsable "
    "propagate requeue test-only wait wrap"
)
SALLOC_FLAGS = Flags(
    " ".join(
        each
        for each in " ".join((_READ, _IGNORED, *_REFUSED, "bell immediate/I? no-bell no-shell")).split()
        if names_in(each)[0] not in _NOT_OF_SALLOC.split()
    )
)
READ, IGNORED = frozenset(names_in(_READ)), frozenset(names_in(_IGNORED))
REFUSED = {name: why for listed, why in _REFUSED.items() for name in names_in(listed)}
SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
# Of each group, the one that comes last counts.
ALTERNATIVES = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("requeue", "no-requeue"),
    ("cpus-per-task", "cpus-per-gpu"),
)
_WITH_A_VARIABLE = (
    "account constraint cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task gres input "
    "job-name mem-per-cpu mem-per-gpu no-requeue open-mode output partition requeue signal"
)
# The variables that win over a script's lines.
FROM_VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _WITH_A_VARIABLE.split()} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}


def variables_of(program: str) -> dict[str, str]:
    """Return the variables that `sbatch`, `salloc` or `srun` takes for a job's options."""
    if program == "sbatch":
        return FROM_VARIABLES
    prefix = "SALLOC_" if program == "salloc" else "SLURM_"
    return {
        prefix + variable.removeprefix("SBATCH_"): name
        for variable, name in FROM_VARIABLES.items()
        if name not in _NOT_OF_SALLOC.split()
    }
