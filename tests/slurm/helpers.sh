# What every case can call. Each is exported, so a script can call it too.
export LC_ALL=C

# Submits, waits, and prints sbatch's status. The output goes to `out`, and the id to $id.
job() { id=$(sbatch --parsable --wait --output=out "$@"); echo "status $?"; }
# The same, for a bash script that is read from standard input.
script() { { echo '#!/bin/bash'; cat; } >job.sh; job "$@" job.sh; }
submit() { sbatch --parsable --output=/dev/null "$@"; }
try() { "$@" 2>/dev/null; echo "status $?"; }
await() { for _ in $(seq 750); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done; echo "gave up: $*"; return 1; }
is() { sacct --noheader --allocations --parsable2 --format=State --jobs="$1" | grep -q "^$2"; }
has_left() { [ -z "$(squeue --noheader --jobs="$1")" ]; }
# Slurm's accounts hear of a job's end before the rest, such as its partition.
is_accounted() { sacct -nP -j "$1" -o JobID,State,Partition | awk '/PENDING|RUNNING/ || /^[^.]*\|$/ {exit 1} /batch/ {has++} END {exit !has}'; }
account() { await is_accounted "$1"; sacct --noheader --parsable2 --jobs="$1" --format="$2" "${@:3}"; }
hog() { dd if=/dev/zero of=/dev/null bs="$1" count=1 status=none; }
# Mulligan neither grows nor retries the jobs that are submitted after this.
as_strict_as_slurm() { export MULLIGAN_SBATCH_RETRY_POLICY=strict; }
# Which node comes first is the scheduler's choice.
by_place() { sed "s/$(scontrol show hostnames | head -n 1)/FIRST/g; s/head\|worker/SECOND/g"; }
variables() {
  env | grep -E '^(SLURM|ENVIRONMENT=|HOSTNAME=|TMPDIR=)' | grep -vE "^($UNCOMPARED)=" | sed -E 's/(_PID|_IPADDR|_HOST)=.+/\1/' | by_place | sort
}
export -f await by_place hog variables
# Runs a command line on a terminal at which nobody types.
on_terminal() {
  python -c 'import pty, sys; print("status", pty.spawn(sys.argv[1:]) >> 8)' bash -c 'stty rows 31 cols 97; "$@"' - "$@" | tr -d '\r'
}
