# mulligan run -f stages.yaml
jobSetId: stages
jobs:
  - name: split
    command: mkdir -p parts && seq 100 | split -l 25 -d -a 1 - parts/
  - name: sum
    after: [split]
    array: 4
    command: awk '{ sum += $1 } END { print sum }' parts/$MULLIGAN_INDEX > parts/$MULLIGAN_INDEX.sum
  - name: total
    after: [sum]
    command: cat parts/*.sum | awk '{ sum += $1 } END { print sum }' > "$MULLIGAN_RESULT_FILE"
