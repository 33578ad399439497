# mulligan run -f stages.yaml
jobSetId: stages
jobs:
  - name: split
    command: mkdir -p parts && seq 100 | split -l 25 -d -a 1 - parts/
    outputs: [parts]
  - name: sum
    inputs: [{from: split}]
    array: 4
    command: awk '{ sum += $1 } END { print sum }' parts/$MULLIGAN_INDEX > sum
    outputs: [sum]
  - name: total
    inputs: [{from: sum}]
    command: cat */sum | awk '{ sum += $1 } END { print sum }' > "$MULLIGAN_RESULT_FILE"
