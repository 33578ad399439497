# Thirty jobs of one shape run out of memory together. A round checks that shape once for them all.
kind: Node
name: wide
resources: {cpu: 30, memory: 4Gi}
---
jobs:
  - name: shard
    command: dd if=/dev/zero bs=24M count=1 | (sleep 3; cat >/dev/null)
    resources: {memory: 16Mi}
    array: 30
