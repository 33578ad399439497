#!/bin/sh
# A job that keeps a ledger of itself: job.sh FOLDER SECONDS FAILURES MEBIBYTES [GATE]
# Its first attempt takes SECONDS, its last replica fails the first FAILURES attempts, and it needs MEBIBYTES.
# It does not end before the file GATE exists.
folder=$1/$MULLIGAN_JOB_ID me="$MULLIGAN_ATTEMPT $MULLIGAN_RANK $MULLIGAN_NODE"
[ -d "$folder" ] || mkdir -p "$folder"
cd "$folder" || exit 1
# The kernel holds this lock for exactly as long as any process of the replica lives.
exec 9>"$MULLIGAN_ATTEMPT.$MULLIGAN_RANK.lock"
flock --nonblock 9 || echo "overlap $me" >>ledger
echo "start $me" >>ledger
for lock in *.lock; do
  [ "${lock%%.*}" = "$MULLIGAN_ATTEMPT" ] || flock --shared --nonblock "$lock" true || echo "overlap $me" >>ledger
done
[ "$MULLIGAN_ATTEMPT" != 1 ] || [ "$2" = 0 ] || sleep "$2"
until [ -e "${5:-/}" ]; do sleep 0.2; done
if [ "$4" != 0 ]; then
  dd if=/dev/zero bs="$4M" count=1 2>/dev/null | sleep 0.5
  [ -n "$IS_ELASTIC" ] || [ "$MULLIGAN_MEMORY_BYTES" -gt "$(($4 << 20))" ] || exit 1
fi
if [ "$MULLIGAN_ATTEMPT" -le "$3" ] && [ "$((MULLIGAN_RANK + 1))" = "$MULLIGAN_REPLICAS" ]; then
  echo "failure $me" >>ledger
  exit 75
fi
echo "success $me" >>ledger
