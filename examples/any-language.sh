#!/bin/sh
# Starts a job with Temporal's own CLI, as any of its SDKs could.
# Start `mulligan up --allow-unsigned`, and set TEMPORAL_ADDRESS to the address that it prints.
set -e
id=hello-$$
temporal workflow start --type JobWorkflow --task-queue mulligan.default.jobs --workflow-id "$id" \
  --input '{"spec": {"name": "hello", "command": "echo 42 > $MULLIGAN_RESULT_FILE", "resources": {"memory": "64Mi"}}}'
temporal workflow result --workflow-id "$id"
