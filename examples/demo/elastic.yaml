# Each shard asks for 512Mi, and two fit as requested. None needs that, so all four soon run at once.
kind: Node
name: tight
resources: {cpu: 4, memory: 1200Mi}
---
kind: RetryPolicy
name: eager
extends: elastic
elasticMemory: {settleAfter: 1s}
---
jobs:
  - name: shard
    command: dd if=/dev/zero bs=24M count=1 2>/dev/null | sleep 8
    resources: {memory: 512Mi}
    retryPolicy: eager
    array: 4
