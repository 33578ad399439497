# The job fails on the node `rusty`, which is the tighter fit and so is tried first.
kind: Node
name: rusty
resources: {cpu: 1, memory: 1Gi}
---
kind: Node
name: shiny
resources: {cpu: 4, memory: 1Gi}
---
kind: RetryPolicy
name: elsewhere
extends: default
retryLimit: 2
rules:
  - {action: Retry, onExitCodes: {values: [1]}, mutate: {affinity: {avoidSameNode: true}}}
---
jobs:
  - name: render
    command: '[ "$MULLIGAN_NODE" != rusty ]'
    resources: {memory: 32Mi}
    retryPolicy: elsewhere
