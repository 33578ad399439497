kind: RetryPolicy
name: hard
extends: default
growInPlace: false
---
jobs:
  - name: hungry
    inputs: [hungry.py]
    command: [python3, hungry.py, 100]
    resources: {memory: 32Mi}
    retryPolicy: hard
