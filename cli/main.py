"""The `mulligan` program. Only a command that runs imports Temporal, so help is quick."""

import atexit
import gc
import io
import sys

from mulligan.cli.commands import app
from mulligan.cli.render.terminal import give_up_on, tell
from mulligan.engine.errors import BAD_INPUT, UNAVAILABLE, InputError, MulliganError, is_text


def main() -> None:
    # Collecting all modules at exit would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    # Imports make many objects and hardly any garbage.
    gc.set_threshold(20_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        for word in sys.argv[1:]:
            if not is_text(word):
                raise InputError(f"the argument {word} is not UTF-8 text. Rename it, or put it in a script.")
        try:
            app()
        finally:
            _flush_output()
    except BrokenPipeError:
        sys.exit(141)
    except (MulliganError, OSError) as error:
        tell(
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        sys.exit(BAD_INPUT if isinstance(error, InputError) else UNAVAILABLE)


def _flush_output() -> None:
    """At exit, a reader that has gone could no longer be answered quietly."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        give_up_on(sys.stdout)
        raise
