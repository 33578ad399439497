# Each case runs in an empty folder, once with Slurm's commands and once with ours. `helpers.sh` has its functions.

## a script's output and errors go to the default file
id=$(sbatch --parsable --wait --wrap 'echo out; echo error >&2'); echo "status $?"

## sbatch says what it submitted, unless it is quiet
sbatch -o /dev/null --wrap true; sbatch --quiet -o /dev/null --wrap true

## waiting gives the script's exit code
job --wrap 'exit 7'; account "$id" State,ExitCode

## waiting for an array gives the highest exit code
job --array=1-3 --wrap 'exit $SLURM_ARRAY_TASK_ID'
for index in 1 2 3; do account "${id}_$index" JobID,State,ExitCode -X; done

## waiting for a job that is cancelled fails
(await test -e begun; scancel --name=abandoned) &
job -J abandoned --wrap 'touch begun; exec sleep 300'; wait

## a plain script's variables
script <<<variables

## the variables of a script with tasks, cpus and an account
script -J counted -A lab -p main -n 2 -c 2 --mem=300M -t 10 <<<variables

## the variables of tasks per node
script --ntasks-per-node=3 -N 1 <<<variables

## the variables of an array's job
script --array=2-8:3 -o 'out-%a' <<<variables

## the variables of a step's tasks
script -n 2 -N 1 <<<'srun -o task-%t bash -c variables'

## the variables of a job on two nodes
script -N 2 --ntasks-per-node=2 -c 2 <<<'variables; srun -o task-%t bash -c variables'

## memory for each cpu adds up
script -c 2 --mem-per-cpu=100 <<<'echo $SLURM_MEM_PER_CPU'; account "$id" ReqMem,AllocCPUS -X

## ids fit in 31 bits, and each job of an array has its own
script --array=0-3 -o 'out-%a' <<<'echo $((SLURM_JOB_ID < 2 ** 31)); echo $SLURM_JOB_ID >>ids'
sort -u ids | wc -l
account "$(sort ids | tail -n 1)" State -X | sort -u; rm ids

## arguments and standard input reach the script
echo given >input; printf '#!/bin/sh\nprintf "[%%s]" "$@"; cat\n' >job.sh
job --input=input job.sh 'a b' '' --mem=1

## a script may come from standard input
printf '#!/bin/sh\n#SBATCH -J piped\necho $SLURM_JOB_NAME\n' | job

## a script runs under its own interpreter
printf '#!/usr/bin/env perl\n#SBATCH -c 2\nprint "$ENV{SLURM_CPUS_PER_TASK}\\n";\n' >job.pl; job job.pl

## a script can run itself again
script <<<'[ "$1" ] && exec echo "$1"; "$0" again'

## the command line wins over variables, and those over the script
printf '#!/bin/sh\n#SBATCH -J script -t 5 --mem=100\necho $SLURM_JOB_NAME $SLURM_MEM_PER_NODE\n' >job.sh
SBATCH_JOB_NAME=variable SBATCH_MEM_PER_NODE=200 job --mem=300 job.sh

## options after the first command have no effect
script <<<$'#SBATCH -J early # a comment\n\necho $SLURM_JOB_NAME\n#SBATCH -J late'

## patterns in the names of files
job -J named -o '%x-%u-%j-%3t-%%.out' -e '%x-%A-%a.err' --wrap 'echo out; echo error >&2'
job --array=7 -o 'array-%A_%3a.out' --wrap 'echo $SLURM_ARRAY_TASK_ID'

## an output file is emptied, unless it is appended to
echo old | tee out >kept; job --wrap 'echo new'; job -o kept --open-mode=append --wrap 'echo new'

## a job starts in the folder that it names
mkdir sub; job --chdir=sub --wrap 'pwd; echo $SLURM_SUBMIT_DIR'

## the umask and limits arrive
umask 027; ulimit -S -n 333 -s 4096; script <<<'umask; ulimit -n; ulimit -s; touch made; srun bash -c "umask; ulimit -n"'

## limits stay behind if they are not to propagate
ulimit -S -n 333; script --propagate=NONE <<<'[ $(ulimit -n) != 333 ] && echo its own'

## an exported function reaches a script and its tasks
greet() { echo "hello $1"; }; export -f greet
script -N 2 <<<'greet script; srun bash -c "greet task"'

## real modules load
mkdir modules; printf '#%%Module\nsetenv ALIGNER_HOME /opt/aligner\n' >modules/aligner
. /usr/share/modules/init/bash; module use "$PWD/modules"
script <<<'module load aligner; echo $ALIGNER_HOME; srun printenv ALIGNER_HOME'

## all variables arrive, and no others
export PLAIN='a b' LINES_OF=$'1\n2' EMPTY=; unset LANG LC_ALL
script <<<'printenv PLAIN LINES_OF EMPTY; echo ${LANG-no language} ${LC_CTYPE-no type} ${ONLY_ON_THE_NODE-none}'

## an exported value wins over the submitter's
STEP=1 OTHER=kept job --export=ALL,STEP=2 --wrap 'echo $STEP $OTHER'

## naming variables leaves the others behind, also for steps
A=1 B=2 job --export=A,C=3 --wrap 'echo $A ${B-none} $C; export D=4; /usr/bin/env PATH=$PATH:/usr/bin sh -c "srun /bin/sh -c \"echo \\\$A \\\${D-none}\""'

## exporting nothing
A=1 job --export=NONE --wrap 'echo ${A-none} $SLURM_EXPORT_ENV'

## a job's own settings do not pass to the job that it submits
printf '#!/bin/bash\necho ${OMP_NUM_THREADS:-3} $SLURM_CPUS_ON_NODE ${SLURM_ARRAY_TASK_ID-none}\n' >inner.sh
script -c 1 <<<'sbatch --quiet --wait -c 3 -o inner inner.sh'

## a job submits as its owner, on any node
script -w worker <<<'id=$(sbatch --parsable --wait -o inner --wrap "id -un"); squeue -h -t all -j $id -o %u'

## a job submits its own follower
script <<<'sbatch --quiet -d afterok:$SLURM_JOB_ID -o next --wrap "cat mark; touch done"; echo first >mark'
await test -e done; await test -s next

## srun starts the job's tasks, with their ranks
script -n 3 -N 1 <<<'srun sh -c "echo \$SLURM_PROCID \$SLURM_LOCALID of \$SLURM_NTASKS" | sort'

## srun labels lines and keeps them whole
script -n 2 -N 1 <<<'srun -l sh -c "printf a; printf b\\\\n; printf c\\\\n" | sort'

## srun gives every task the input, or one
script -n 2 -N 1 <<<'echo in | srun -l cat | sort; echo in | srun -l --input=1 cat; echo in | srun --input none cat'

## srun passes binary data
script <<<'seq 200000 | gzip -n | srun cat | gunzip | cksum'

## srun exits with its tasks' highest code
script -n 2 -N 1 <<<'srun sh -c "exit \$((SLURM_PROCID + 3))" 2>/dev/null; echo $?; srun -n1 false 2>&1 | by_place'

## srun tells of a killed task, and of a missing program
script <<<'exec 2>/dev/null; srun sh -c "kill -9 \$\$"; echo $?; srun no-such-program; echo $?'

## srun ends the other tasks on a bad exit
script -n 2 -N 1 <<<'srun -K sh -c "[ \$SLURM_PROCID = 0 ] && exit 3; exec sleep 300" 2>/dev/null; echo $?'

## srun refuses more than the job has, and the script goes on
script -n 2 -N 1 <<<'for flags in -n3 -N2 "-n1 -c4" "-w nowhere"; do srun $flags true 2>&1; echo $?; done'

## a flag that srun does not know never ends the script
script <<<'srun --colour true 2>/dev/null; echo $?; srun 2>/dev/null; echo $?; srun --version | grep -c 22.05; echo on'

## srun takes the everyday flags
script -c 2 <<<'srun --export=ALL --time=5 --gres=none --mem=100M -J step --cpu-bind=none -u -K1 --mpi=none --exact -n1 -c2 -N1 -W 0 -Q echo ran'

## srun overcommits
script <<<'srun -O -n 3 printenv SLURM_PROCID | sort'

## srun changes folder and variables
mkdir sub; script <<<'export A=1; srun -D sub pwd; srun --export=ALL,A=2 printenv A; srun --export=NONE /bin/sh -c "echo \${A-none}"'

## srun writes files for each step and task
script -n 2 -N 1 <<<'for step in a b; do srun -o %s-%t.out -e %J.err sh -c "echo $step \$SLURM_PROCID"; done'

## srun runs several programs
printf '0 echo leader\n1-2 echo worker %%t %%o\n' >programs; script -n 3 -N 1 <<<'srun -l --multi-prog programs | sort'

## steps wait for the job's cpus
script -n 2 -N 1 <<'S'
for step in 1 2 3 4; do
  srun --exact -n1 --mem=50M bash -c 'echo in; await awk "/in/ {n++} END {exit n < 2}" order; echo out' >>order 2>/dev/null &
done; wait
awk '{now += $1 == "in" ? 1 : -1; if (now > most) most = now} END {print NR, most}' order; rm order
S

## steps overlap if they say so
script <<<'srun --overlap bash -c "touch a; await test -e b" & await test -e a; srun --overlap touch b; wait'

## a step works without the variables of Slurm that Snakemake removes
script -c 2 <<<'unset $(compgen -e SLURM_ | grep -v "JOB_\?ID"); srun -n1 --cpus-per-task=2 printenv SLURM_CPUS_PER_TASK'

## what a step leaves running ends with it
script <<<'srun sh -c "sleep 300 >/dev/null 2>&1 & echo \$! >pid"; await sh -c "! kill -0 $(<pid)"; rm pid'

## a job on two nodes has two hosts, and the script runs once
script -N 2 <<<'scontrol show hostnames | sort; srun hostname | sort; [ $(hostname) = $(scontrol show hostnames | head -n 1) ] && echo first'

## tasks go to nodes in blocks, or in turn
script -N 2 --ntasks-per-node=2 <<<'for how in block cyclic; do srun -l -m $how hostname | sort | by_place; done'

## three tasks on two nodes
script -N 2 -n 3 <<<'echo $SLURM_TASKS_PER_NODE; srun -l hostname | sort | by_place'

## a step names its node
script -N 2 <<<'srun -N1 -n1 -w worker hostname; srun -N1 -n1 -x worker hostname; srun -N1 -n1 -r1 hostname | by_place'

## a step on one of two nodes
script -N 2 --ntasks-per-node=2 <<<'srun -n1 hostname 2>&1 | wc -l; srun -N2 -n2 hostname | sort'

## the job's own tasks and nodes win over a step's lesser options
script -N 2 --ntasks-per-node=2 -c 2 <<'S'
for flags in '-w worker' -N1 '-N1 -w worker' '-n2 -w worker' --ntasks-per-node=1 '-m plane=1' '-x worker' -n3; do
  srun -l $flags hostname 2>/dev/null | sort | cut -d' ' -f2 | uniq -c | cut -c1-7 | paste -s
done
S

## a script's own limits and thread counts reach its tasks on every node
script -N 2 --ntasks-per-node=2 <<'S'
ulimit -S -s unlimited -n 777; export OMP_NUM_THREADS=2
srun bash -c 'echo $(ulimit -s) $(ulimit -n) $OMP_NUM_THREADS ${MKL_NUM_THREADS-unset}'
S

## a range of nodes, and variables, size a step
script -N 2 --ntasks-per-node=2 <<'S'
hosts() { srun "$@" hostname 2>/dev/null | sort | uniq -c | awk '{print $1}' | xargs; }
hosts -N 1-2 -n 2; hosts --nodes=1-4; hosts -N 1-2 -n 1; SLURM_JOB_NUM_NODES=1 hosts -n 2
unset SLURM_NTASKS; hosts; unset SLURM_NPROCS; hosts; hosts -N 1
S

## a job's distribution is that of its steps
script -N 2 --ntasks-per-node=2 -m cyclic <<<'srun -l hostname | by_place | sort; srun -l -m block hostname | by_place | sort'

## few open files are enough
ulimit -n 100; script <<<'ulimit -n; ulimit -n 60; srun echo ran'

## output may go to the standard streams
job -o /dev/stdout -e /dev/stderr --wrap 'echo out; echo error >&2; touch ran'

## output that cannot be written fails a job
job -o /dev/full --no-requeue <<<$'#!/bin/bash\necho lost'

## tasks that only might be of MPI have their own input, files and ends
seq 100 >data; echo 'import sys; print(len(sys.stdin.readlines()))  # mpi4py is not needed' >count.py
script -N 1 -n 2 <<'S'
srun -i data -o counted-%t python3 count.py; srun -l -i 1 python3 count.py <data | grep ^1
srun sh -c ': mpi4py; [ $SLURM_PROCID = 1 ] && exit 3; sleep 2; echo done' 2>/dev/null; echo $?
S

## killing srun kills its tasks
script <<<'srun bash -c "trap exit TERM; touch begun; sleep 300 & wait" 2>/dev/null & await test -e begun; kill $!; wait $!; echo $?' >/dev/null; sed -i /error/d out

## a step has its own name, and may refuse to wait
script <<<'exec 2>/dev/null; srun -J own printenv SLURM_JOB_NAME; srun bash -c "touch a; await test -e b" & await test -e a; srun -I true; echo $?; touch b; wait'

## a step whose folder is missing starts in /tmp
script <<<'srun -D /nowhere pwd 2>/dev/null'

## a script reads back what it has just printed
script <<<'for turn in $(seq 200); do echo $turn; [ $(tail -n 1 out) = $turn ] || exit; done'

## input, errors and exit codes cross nodes
script -N 2 <<<'echo in | srun -l sh -c "cat >&2; exit \$SLURM_PROCID" 2>&1 | sort | by_place; echo ${PIPESTATUS[1]}'

## more tasks than a node holds take two
script -n 10 <<<'echo $SLURM_JOB_NUM_NODES; srun true; echo $?'

## Open MPI's mpirun works on one node and on two
script -n 2 -N 1 -o one <<<'mpirun.openmpi ../../ranks.openmpi | sort'
script -N 2 --ntasks-per-node=2 <<<'mpirun.openmpi ../../ranks.openmpi | sort'

## MPICH's mpiexec works on one node and on two
script -n 2 -N 1 -o one <<<'mpiexec.mpich ../../ranks.mpich | sort'
script -N 2 --ntasks-per-node=2 <<<'mpiexec.mpich ../../ranks.mpich | sort'

## srun starts a program of MPICH
script -N 2 --ntasks-per-node=2 <<<'srun --mpi=pmi2 ../../ranks.mpich | sort'

## after an OOM the script's traps run, and its file says why
as_strict_as_slurm; script --mem=60M <<<'trap "echo \$code >noted" EXIT; hog 300M 2>/dev/null; code=$?; exit $code'
account "$id" State,ExitCode; sed -i /Killed/d out

## a cancelled script's traps run, and its file says why
id=$(submit -o out --wrap 'trap "touch trapped; exit" TERM; touch begun; sleep 300 & wait; wait')
await test -e begun; scancel "$id"; account "$id" JobID,ExitCode -X; is "$id" CANCELLED; echo $?

## a job ends at its time limit, and its file says why
job -t 1 --wrap 'exec sleep 300' >/dev/null; account "$id" State,ExitCode

## a signal comes before the time limit, to the script or to its tasks
submit -t 2 --signal=USR2@100 --wrap 'srun sh -c "trap \"touch task; exit\" USR2; sleep 300 & wait"' >/dev/null
script -t 2 --signal=B:USR1@100 <<<'trap "echo warned; kill \$!; exit 3" USR1; sleep 300 & wait'; await test -e task

## a job requeues itself, and its file starts again
script <<<'echo ${SLURM_RESTART_COUNT:-0}; [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; exec sleep 300; }'

## another requeues a job
id=$(submit -o out --open-mode=append --wrap 'echo ${SLURM_RESTART_COUNT:-0}; [ "$SLURM_RESTART_COUNT" ] || exec sleep 300')
await test -s out; scontrol requeue "$id"; await grep -qx 1 out; account "$id" State -X

## a running job's time limit changes
id=$(submit -t 10 --wrap 'exec sleep 300'); await is "$id" RUNNING
for limit in 8 -3; do scontrol update JobId="$id" TimeLimit=$limit; squeue -h -j "$id" -o %l; done; scancel "$id"

## an ended job leaves squeue, but for all states
job -J gone --wrap true; await has_left "$id"
try squeue -j "$id"; squeue -h -n gone; squeue -h -t all -n gone -o '%j %t %T'; try squeue -j 999

## squeue's own formats
id=$(submit -J listed -w head -t 90 --wrap 'exec sleep 300'); await is "$id" RUNNING
{ squeue -n listed; squeue -l -j "$id" | tail -n +2; } | sed 's/0:[0-9][0-9] /0:00 /'; scancel "$id"

## squeue's letters and names
id=$(submit -J lettered -A lab -c 2 --mem=1G -t 1-2 --comment=note --begin=now+1hour --wrap true)
squeue -j "$id" -o '%i|%A|%F|%K|%a|%P|%q|%u|%U|%t|%T|%r|%R|%N|%D|%C|%m|%M|%l|%L|%Z|%k|%.10j|%4j|'
squeue -h -j "$id" -o %S; squeue -j "$id" -O 'JobID,Name:5,StateCompact:.4,NumCPUs,StdOut'; squeue -h --me -n lettered -t PD -p main -o %j; scancel "$id"

## an array that waits is one line
first=$(submit --begin=tomorrow --wrap true); id=$(submit -J waits --array=1-3,7 -d "afterok:$first" --wrap true)
await sh -c 'squeue -n waits | grep Dependency'; squeue -n waits; squeue -h -r -j "$id" -o '%i %K %r'; scancel "$id" "$first"

## sacct's own format
job -J accounted -c 2 --wrap 'exit 2'; await is_accounted "$id"; sacct -X -j "$id"; sacct -X -b -j "$id"; sacct -p -j "$id"; sacct -X -n -j "$id" -o JobName%4,State%-12

## sacct's fields
job -J fields -w head -A lab -c 2 --mem=1G -t 90 --wrap true
account "$id" JobID,JobIDRaw,JobName,User,UID,Account,Partition,Cluster,NodeList,NNodes,NCPUS,ReqMem,AllocTRES,Timelimit,TimelimitRaw,WorkDir,Submit,Start,End

## sacct with no ids lists today's jobs
job -J todays --wrap true; await is_accounted "$id"; sacct -X -n -P -o JobName,State | grep todays
sacct -X -n -P --name todays -S now-1hour -E now -s CD -o JobID; sacct -n --name todays -S now-2days -E now-1days; try sacct -j 999

## scontrol shows a job, from inside and outside
keep() { tr ' ' '\n' | grep -E '^(JobName|UserId|Account|JobState|Restarts|ExitCode|TimeLimit|Partition|NodeList|Num|CPUs/|TRES|Command|WorkDir|Std)'; }
export -f keep; script -J shown -w head -c 2 -t 5 <<<'scontrol show job $SLURM_JOB_ID | keep'
await has_left "$id"; scontrol show job "$id" | keep; scontrol -o show jobid -dd "$id" | wc -l; try scontrol show job 999

## scontrol reads and writes lists of hosts
scontrol show hostnames 'a[01-03,7],b,r[1-2]n[8-9]'; scontrol show hostlist a1,a2,a3,b,c09,c10

## scontrol shows nodes, partitions and settings
{ scontrol show node head; scontrol show partition; } | tr ' ' '\n' | grep -E '^(NodeName|CPUTot|RealMemory|Partition|Default=|MaxTime|Nodes|Total|TRES)'
scontrol show config | grep -E '^(ClusterName|MinJobAge)'

## sacctmgr shows a user's accounts
sacctmgr -n -s list user alice format=account%20; sacctmgr -P show assoc where user=alice format=cluster,account,user; sacctmgr -nP show qos format=name

## scancel by name, state and index
a=$(submit -J doomed --begin=tomorrow --wrap true); b=$(submit -J spared --begin=tomorrow --array=1-4 --wrap true)
scancel -n doomed; scancel -n spared -t RUNNING; scancel "${b}_[2-3]"; await has_left "$a"
squeue -h -r -n doomed,spared -o '%j %K'; scancel "$b"; try scancel; try scancel 999; try scancel "$a"

## a job begins when it is told to
before=$(date +%s); job --begin=now+6 --wrap "echo \$((\$(date +%s) - $before >= 5))"

## a job names or excludes nodes
job -o named --nodelist=worker --wrap hostname; job -o not-head --exclude=head --wrap hostname; job -x worker --wrap hostname

## a test submits nothing
sbatch --test-only -J tested --wrap 'touch ran' 2>&1 | sed -E 's/Job [0-9]+/Job/; s/head|worker/NODE/'
try sbatch --test-only -c 99 --wrap true; try sbatch --test-only --mem=99G --wrap true; squeue -h -t all -n tested

## dependencies order jobs
a=$(submit --wrap 'until [ -e go ]; do sleep 0.1; done; echo a >>order; exit 1')
b=$(submit -d "afterany:$a" --wrap 'echo b >>order'); c=$(submit -d "afternotok:$a,afterok:$b" --wrap 'echo c >>order')
touch go; account "$c" State -X

## afternotok does not follow a success
a=$(submit --wrap true); b=$(submit -d "afternotok:$a" --kill-on-invalid-dep=yes --wrap 'touch ran'); await is "$b" CANCELLED

## aftercorr follows index by index
a=$(submit --array=1-3 --wrap 'case $SLURM_ARRAY_TASK_ID in 2) exit 1;; 3) until [ -e b1 ]; do sleep 0.1; done;; esac; touch a$SLURM_ARRAY_TASK_ID')
b=$(submit --array=1-3 -d "aftercorr:$a" --kill-on-invalid-dep=yes --wrap 'ls a$SLURM_ARRAY_TASK_ID >b$SLURM_ARRAY_TASK_ID')
await test -s b3; await has_left "$b"

## a job waits for one job of an array
a=$(submit --array=1-2 --wrap '[ $SLURM_ARRAY_TASK_ID = 1 ] || until [ -e after ]; do sleep 0.1; done')
job -d "afterok:${a}_1" --wrap 'touch after'

## singletons run one at a time, in order
for turn in 1 2 3; do id=$(submit -J single -d singleton --wrap "echo in $turn >>order; until [ -e go ]; do sleep 0.1; done; echo out >>order"); done
touch go; await has_left "$id"

## an array keeps to its limit
script --array=1-4%1 <<<'mkdir lock && echo $SLURM_ARRAY_TASK_ID >>order && rmdir lock'

## srun outside a job makes one for its step
echo given | try srun -n 2 -c 2 -w worker --label bash -c 'cat; hostname; [ $SLURM_PROCID = 0 ] || variables; exit 3' |
  grep -vE ' (HOSTNAME|TMPDIR|SLURM_(LABELIO|MEM_PER_NODE))=' | sort

## salloc gives its command a job, in which srun has a terminal for its first task
in_job() { variables; srun hostname | sort; srun --pty sh -c 'stty size; touch ran$SLURM_PROCID'; exit 4; }; export -f in_job
on_terminal salloc -N 2 bash -c in_job | grep -vE '^(salloc: [^G]|HOSTNAME|TMPDIR|SLURMD_|SLURM_(CPUS_ON_NODE|JOB_([GU]ID|USER)|MEM_PER_NODE|TASK_PID))'

## srun --pty outside a job has a terminal, and does without one
on_terminal srun --pty sh -c 'stty size; exit 5' | grep -v '^srun: '; try srun --pty -n 2 sh -c 'test -t 0; echo $? $SLURM_PROCID' | sort

## srun enters a job that runs
id=$(submit -J held --wrap 'touch began; until [ -e go ]; do sleep 0.1; done'); await test -e began
mkdir below; cd below; WORD=mine try srun --jobid "$id" --overlap sh -c 'echo $SLURM_JOB_ID $SLURM_STEP_ID $WORD ${PWD##*/}; touch ../go'; cd ..; await has_left "$id"

## wrong scripts and options are refused
echo 'echo no interpreter' >plain; for words in plain missing '--time=soon --wrap true' '--colour --wrap true' '-p nowhere --wrap true'; do
  sbatch $words 2>/dev/null && echo "took $words"
done; true

## alone: sinfo's formats
sinfo; sinfo -N; sinfo -s; sinfo -l | tail -n +2; sinfo -Nl | tail -n +2; sinfo -a -o '%P %G %l %p %c %m'; sinfo -h -N -o '%n %C %t'

## alone: an exclusive job has its node
script --exclusive -w head <<<'variables; sinfo -h -n head -o %t; srun hostname'

## alone: a job with no memory has its node's
job --mem=0 --wrap true; account "$id" ReqMem -X

## alone: scancel by user
for turn in 1 2; do id=$(submit --begin=tomorrow --wrap true); done; scancel -u alice; await has_left "$id"; squeue -h -u alice
