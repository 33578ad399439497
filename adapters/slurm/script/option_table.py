"""Every option of `sbatch`, by what becomes of it."""

from mulligan.adapters.slurm.flags import Flags

_READ = (
    "account/A= array/a= chdir/D= constraint/C= cpus-per-gpu= cpus-per-task/c= dependency/d= error/e= "
    "exclude/x= export= gpus/G= gpus-per-node= gpus-per-task= gres= input/i= job-name/J= mem= mem-per-cpu= "
    "mem-per-gpu= mincpus= nice? no-requeue nodelist/w= nodes/N= ntasks/n= ntasks-per-node= open-mode= "
    "output/o= parsable partition/p= propagate? requeue signal= tasks-per-node= time/t= workdir= "
    "wrap="
)
_IGNORED = (
    "acctg-freq= batch= cluster-constraint= clusters/M= comment= contiguous core-spec/S= cores-per-socket= "
    "cpu-freq= delay-boot= distribution/m= exclusive? extra-node-info/B= get-user-env? gpu-bind= gpu-freq= "
    "gres-flags= hint= ignore-pbs kill-on-invalid-dep= licenses/L= mail-type= mail-user= mcs-label= "
    "mem-bind= network= no-kill/k? ntasks-per-core= ntasks-per-socket= overcommit/O oversubscribe/s power= "
    "prefer= priority= profile= qos/q= quiet/Q reboot reservation= sockets-per-node= spread-job "
    "switches= thread-spec= threads-per-core= time-min= tmp= use-min-nodes verbose/v wait-all-nodes= wckey="
)
_REFUSED = {
    "begin/b= deadline= hold/H": "a job starts as soon as it fits. Submit it when it may.",
    "bb= bbf=": "there are no burst buffers. Copy the files in the script.",
    "container=": "a script runs as a plain process. Start the container in the script.",
    "export-file=": "name the variables in --export.",
    "gid= uid=": "a job runs as the person whose key signed it, or as its node's user.",
    "gpus-per-socket= ntasks-per-gpu=": "give the totals, with --gpus and --ntasks.",
    "nodefile/F=": "label the nodes, and use --constraint.",
    "test-only": "the job would really be submitted.",
    "wait/W": "use `mulligan wait JOB`, or `mulligan run -f SCRIPT`.",
}


def _names(listed: str) -> list[str]:
    return [entry.rstrip("=?").partition("/")[0] for entry in listed.split()]


SBATCH_FLAGS = Flags(" ".join((_READ, _IGNORED, *_REFUSED)))
READ, IGNORED = frozenset(_names(_READ)), frozenset(_names(_IGNORED))
REFUSED = {name: why for listed, why in _REFUSED.items() for name in _names(listed)}
SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
# Of each group, the one that comes last counts.
ALTERNATIVES = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("requeue", "no-requeue"),
    ("cpus-per-task", "cpus-per-gpu"),
)
_WITH_A_VARIABLE = (
    "account constraint cpus-per-gpu error export gpus gpus-per-node gpus-per-task gres input job-name "
    "mem-per-cpu mem-per-gpu no-requeue open-mode output partition requeue signal"
)
# The variables that win over a script's lines.
FROM_VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _WITH_A_VARIABLE.split()} | {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}
