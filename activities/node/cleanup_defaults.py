"""How long a node keeps a job's files, unless a flag says otherwise. `--help` imports nothing heavier."""

KEEP_SCRATCH = "1d"
KEEP_LOGS = "30d"
