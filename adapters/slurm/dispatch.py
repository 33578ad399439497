"""Finds the module of one of Slurm's commands, runs it, and reports its errors. Users' shims name this."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from mulligan.adapters.slurm.flags import UsageError
from mulligan.adapters.slurm.in_job import scontrol
from mulligan.adapters.slurm.in_job.step_folder import StepFolder
from mulligan.adapters.slurm.shims import REAL_ONLY_VARIABLE
from mulligan.engine.errors import MulliganError
from mulligan.engine.short_lived import declare_command
from mulligan.engine.words import printable

# The release whose behaviour the commands follow. MPI's launchers choose their flags by it.
SLURM_VERSION = "22.05.8"
_IN_JOB = ("batch_step", "beside_script", "epilog")


def run(command: str, words: list[str]) -> None:
    # Collecting all modules at exit would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    # Imports make many objects and hardly any garbage.
    gc.set_threshold(500_000)
    declare_command()
    _undo_locale_coercion()
    try:
        if REAL_ONLY_VARIABLE in os.environ:
            raise MulliganError("this is Mulligan's stand-in, and pilots need the real one first on PATH.")
        if words[:1] in (["--version"], ["-V"]):
            print(f"slurm {SLURM_VERSION}")
        elif not (command == "scontrol" and scontrol.answer_locally(words)):
            is_step = command == "srun" and StepFolder().is_of_a_script
            package = "in_job" if is_step or command in _IN_JOB else "commands"
            module = import_module(f"mulligan.adapters.slurm.{package}.{command}")
            gc.freeze()
            gc.set_threshold(20_000)
            module.main(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (MulliganError, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        lines = (f"{command}: error: {line}" for line in str(cause).split("\n"))
        print(printable("\n".join(lines)), file=sys.stderr)
        sys.exit(255 if isinstance(error, UsageError) and command in ("sbatch", "salloc", "srun") else 1)


def _undo_locale_coercion() -> None:
    """Under the C locale Python sets LC_CTYPE for itself, which would change what a job's programs print."""
    with suppress(OSError):
        given = dict(
            entry.partition(b"=")[::2] for entry in Path("/proc/self/environ").read_bytes().split(b"\0")
        )
        if b"LC_CTYPE" in given:
            os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]
        else:
            os.environ.pop("LC_CTYPE", None)
