#!/bin/sh
# Signs a job with Node, and starts it with Temporal's own CLI, as any of its SDKs could.
# Start `mulligan up`, and set TEMPORAL_ADDRESS to the address that it prints.
set -e
key=${MULLIGAN_KEY_FILE:-${MULLIGAN_HOME:-$HOME/.local/share/mulligan}/key}
id=hello-$$
input=$(node "$(dirname "$0")/sign-job.mjs" "$key" "$id" \
  '{"name": "hello", "command": "echo 42 > $MULLIGAN_RESULT_FILE", "resources": {"memory": "64Mi"}}')
temporal workflow start --type JobWorkflow --task-queue mulligan.default.jobs --workflow-id "$id" --input "$input"
temporal workflow result --workflow-id "$id"
