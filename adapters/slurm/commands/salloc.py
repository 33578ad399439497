"""`salloc`. Its command runs on the job's first node."""

from mulligan.adapters.slurm.commands.interactive_job import run_interactive
from mulligan.adapters.slurm.script.option_table import SALLOC_FLAGS
from mulligan.engine.spec.interactive import DEFAULT_SHELL


def main(words: list[str]) -> None:
    flags, command = SALLOC_FLAGS.of_command(words, anywhere=False)
    run_interactive("salloc", flags, "interactive", command or list(DEFAULT_SHELL))
