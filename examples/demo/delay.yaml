# Exit code 75 is a passing fault, and each retry waits twice as long as the last.
kind: ErrorCategories
categories:
  - name: flaky
    rules:
      - {onExitCodes: {operator: In, values: [75]}, hint: The service was busy.}
---
kind: RetryPolicy
name: patient
extends: default
retryLimit: 5
backoff: {initialDelay: 1s, jitter: 0}
rules:
  - {action: Retry, onCategory: flaky}
---
jobs:
  - name: fetch
    command: '[ "$MULLIGAN_ATTEMPT" = 4 ] || exit 75'
    resources: {memory: 32Mi}
    retryPolicy: patient
