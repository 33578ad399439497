"""The examples at the foot of each command's help."""

EXAMPLES = {
    "mulligan": ["run --memory 64Mi -- python train.py", "up", "submit sweep.yaml", "top"],
    "run": [
        "run --memory 64Mi -- python train.py",
        "run --input . --output model.pt -- python train.py",
        "run --stdin -- sort < words > sorted",
        "run -f sweep.yaml",
    ],
    "up": [
        "up",
        "up --detach",
        "up -f nodes.yaml --metrics 9464",
        "up --detach --listen",
        'up --detach --slurm "--partition short --time 4:00:00"',
    ],
    "key": ["key", "key --shared", "key --for alice --for bob", "key --remove bob"],
    "down": ["down"],
    "ui": ["ui", "ui train-4k2m7qx5ab"],
    "worker": [
        "worker --pool gpu --metrics 0.0.0.0:9464 --log-format json",
        "worker --webhook team=env:SLACK_URL",
    ],
    "node": [
        "node",
        "node --access stack.access",
        "node --name a --memory 60Gi --label zone=east",
        "node --kubernetes --namespace batch --selector pool=batch",
    ],
    "apply": ["apply -f policy.yaml -f queues.yaml"],
    "get": ["get", "get policies default", "get schedules"],
    "delete": ["delete policy sturdy", "delete schedule nightly"],
    "pause": ["schedule pause nightly"],
    "resume": ["schedule resume nightly"],
    "trigger": ["schedule trigger nightly"],
    "schema": ["schema > mulligan.schema.json"],
    "submit": [
        "submit sweep.yaml",
        "submit --matrix rate=0.1,0.01 --input . -- python train.py",
        "submit --retry-policy elastic job.sbatch",
        "submit --dry-run pipeline.yaml",
        "submit --schedule @daily pipeline.yaml",
    ],
    "slurm": ["slurm ~/mulligan-slurm --retry-policy elastic"],
    "fetch": ["fetch train-4k2m7qx5ab", "fetch --set sweep --to models"],
    "wait": ["wait train-4k2m7qx5ab", "wait --set sweep --json"],
    "cancel": ["cancel train-4k2m7qx5ab", "cancel --set sweep"],
    "extend": ["extend train-k3xq7mz2ab --time-limit 12h"],
    "reprioritize": ["reprioritize --set sweep --priority -5"],
    "requeue": ["requeue train-4k2m7qx5ab", "requeue --set sweep"],
    "usage": ["usage", "usage --since 30d --by user --csv > usage.csv"],
    "failures": [
        "failures",
        "failures --since 3d",
        "failures --set sweep",
        "failures train-4k2m7qx5ab --json",
    ],
    "retry": [
        "retry --set sweep",
        "retry --set sweep --same-inputs",
        "retry --set sweep --category oom --memory 8Gi",
    ],
    "results": ["results train-4k2m7qx5ab --sort loss", "results --set sweep --csv > sweep.csv"],
    "ls": ["ls", "ls --set sweep --state failed", "ls --mine --since 2h"],
    "show": ["show train-4k2m7qx5ab"],
    "logs": ["logs -f train-4k2m7qx5ab", "logs train-4k2m7qx5ab --attempt 1", "logs --set sweep --failed"],
    "why": ["why train-4k2m7qx5ab"],
    "top": ["top", "top --json"],
    "rounds": ["rounds --limit 5"],
    "nodes": ["nodes --json"],
    "doctor": ["doctor", "doctor --pool gpu --json"],
    "cordon": ["cordon a b"],
    "uncordon": ["uncordon a b"],
    "drain": ["drain a"],
    "stats": ["stats", "stats train --queue research"],
    "clear": ["cooldown clear train"],
    "explain": ["explain -f policy.yaml --memory 1Gi oom oom exit:75"],
    "simulate": [
        "simulate trace.csv --plot memory.png",
        "simulate jobs.txt --nodes 4 --node-memory 128Gi",
        "simulate benchmarks/ --requested 8Gi",
    ],
}


def examples(command: str) -> str:
    """Format a command's examples. The backspace keeps the lines from being filled into a paragraph."""
    return "\n".join(["\b", "Examples:", *(f"  mulligan {each}" for each in EXAMPLES[command])])
