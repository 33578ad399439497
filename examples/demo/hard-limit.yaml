kind: RetryPolicy
name: hard
extends: default
growInPlace: false
---
jobs:
  - {name: hungry, command: [python, hungry.py, 100], resources: {memory: 32Mi}, retryPolicy: hard}
