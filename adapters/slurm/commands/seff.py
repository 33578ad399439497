"""`seff`: how much of its cpus and memory a job used."""

from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import JobRow
from mulligan.adapters.slurm.commands.job_rows import Rows, ids_in, in_parallel
from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.times import duration
from mulligan.client import InputError
from mulligan.engine.words import printable

_FLAGS = Flags("debug/d")


def main(words: list[str]) -> None:
    _, written = _FLAGS.of_command(words)
    if not written:
        raise InputError("name a job.")
    if not (rows := Rows(connect()).named(ids_in(",".join(written)))):
        raise InputError("Job not found.")
    print(printable("\n\n".join(in_parallel(_report, rows))))


def _amount(size: float) -> str:
    return f"{size / (1 << 30):.2f} GB" if size >= 1 << 30 else f"{size / (1 << 20):.2f} MB"


def _report(row: JobRow) -> str:
    shown, last = row.shown, row.last
    lines = [
        f"Job ID: {row.number}",
        *([f"Array Job ID: {row.id}"] if row.index else []),
        "Cluster: mulligan",
        f"User/Group: {row.user}/{row.user}",
        f"State: {row.state}" + (f" (exit code {row.exit_status[0]})" if row.has_ended else ""),
        f"Nodes: {shown.node_count}",
        f"Cores per node: {shown.cpus // shown.node_count}",
    ]
    if not (last and last.finished_at):
        return "\n".join([*lines, f"Efficiency not available for jobs in the {row.state} state."])
    used, held = last.cpu_seconds or 0, row.seconds * shown.cpus
    peak = sum(each.peak_memory_bytes or 0 for each in last.replicas or [last])
    asked = last.memory_bytes * shown.node_count
    return "\n".join(
        [
            *lines,
            f"CPU Utilized: {duration(used)}",
            f"CPU Efficiency: {used / held if held else 0:.2%} of {duration(held)} core-walltime",
            f"Job Wall-clock time: {duration(row.seconds)}",
            f"Memory Utilized: {_amount(peak)}",
            f"Memory Efficiency: {peak / asked:.2%} of {_amount(asked)}",
        ]
    )
