#!/bin/sh
# A job that keeps a ledger of itself: job.sh FOLDER SECONDS FAILURES MEBIBYTES [GATE]
# Its first attempt takes SECONDS, its last replica fails the first FAILURES attempts, and it needs MEBIBYTES.
# It does not end before the file GATE exists.
folder=$1/$MULLIGAN_JOB_ID me="$MULLIGAN_ATTEMPT $MULLIGAN_RANK $MULLIGAN_NODE"
[ -d "$folder" ] || mkdir -p "$folder"
cd "$folder" || exit 1

# A paused attempt lives on beside its successor, so each looks out for one at every step that it runs.
mark=$MULLIGAN_ATTEMPT.$MULLIGAN_RANK.mark
look_for_successor() {
  read -r owner <"$mark"
  for each in *.mark; do
    [ "$owner" = $$ ] && [ "${each%%.*}" -le "$MULLIGAN_ATTEMPT" ] || echo "overlap $me" >>ledger
  done
}
echo $$ >"$mark"
echo "start $me" >>ledger

seconds=${2%.*}
if [ "$MULLIGAN_ATTEMPT" = 1 ] && [ "$2" != 0 ]; then
  [ "$seconds" = "$2" ] || sleep "0.${2#*.}"
  while [ $((seconds -= 1)) -ge 0 ]; do look_for_successor; sleep 1; done
fi
until [ -e "${5:-/}" ]; do look_for_successor; sleep 0.2; done
if [ "$4" != 0 ]; then
  dd if=/dev/zero bs="$4M" count=1 2>/dev/null | sleep 0.5
  [ -n "$MAY_GROW" ] || [ "$MULLIGAN_MEMORY_BYTES" -gt "$(($4 << 20))" ] || exit 1
fi
look_for_successor
if [ "$MULLIGAN_ATTEMPT" -le "$3" ] && [ "$((MULLIGAN_RANK + 1))" = "$MULLIGAN_REPLICAS" ]; then
  echo "failure $me" >>ledger
  exit 75
fi
echo "success $me" >>ledger
