"""Runs one of Slurm's commands. Users' shims and stored jobs name this module, and those below."""

import os
import signal
import sys
from importlib import import_module

from mulligan.engine.errors import MulliganError
from mulligan.engine.words import printable

_PACKAGES = {
    **dict.fromkeys(("sbatch", "squeue", "scancel", "sacct"), "commands"),
    **dict.fromkeys(("batch_step", "srun", "scontrol"), "in_job"),
}


def main() -> None:
    command, *words = sys.argv[1:]
    try:
        import_module(f"mulligan.adapters.slurm.{_PACKAGES[command]}.{command}").main(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (MulliganError, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        sys.exit(printable("\n".join(f"{command}: error: {line}" for line in str(cause).split("\n"))))


main()
