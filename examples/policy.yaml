kind: RetryPolicy
name: sturdy
retryLimit: 8
immediateRetries: 1
backoff: {initialDelay: 10m, maxDelay: 2h}
rules:
  - {action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2, max: fit}}}}
  - {action: Retry, onExitCodes: {values: [75]}}
  - {action: Retry, onCategory: internal}
