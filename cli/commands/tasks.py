"""Lists the commands in `mulligan --help` by task."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Run jobs": ("run", "submit", "wait", "slurm", "schedule"),
    "See jobs and their results": ("ls", "show", "logs", "results", "fetch", "top", "web", "ui"),
    "Find out what is wrong": ("why", "failures", "ps", "shell", "doctor"),
    "Change jobs": ("retry", "cancel", "requeue", "extend", "reprioritize"),
    "Start and stop a pool": ("up", "down", "worker", "node", "key"),
    "Look after nodes": ("nodes", "cordon", "uncordon", "drain"),
    "Configure queues and policies": ("apply", "get", "delete", "schema"),
    "Tune retries and memory": ("usage", "stats", "explain", "simulate", "rounds", "cooldown"),
}


class ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [
                        (
                            name.ljust(width),
                            self.commands[name].get_short_help_str(formatter.width - width - 4),
                        )
                        for name in names
                    ]
                )
