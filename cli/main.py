"""The `mulligan` program. Only a command that runs imports Temporal, so help is quick."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from mulligan.cli.commands import app_for
from mulligan.cli.render.terminal import READER_LEFT, tell
from mulligan.engine.errors import BAD_INPUT, UNAVAILABLE, InputError, MulliganError, is_text
from mulligan.engine.short_lived import declare_command


def main() -> None:
    # Collecting all modules at exit would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    # Imports make many objects and hardly any garbage. `session.execute` lowers it again.
    gc.set_threshold(500_000)
    declare_command()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr:
        # With it closed, `print` would take standard output, and the next file to be opened would be 2.
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"), errors="backslashreplace")
        os.dup2(sys.stderr.fileno(), 2)
    try:
        for word in sys.argv[1:]:
            if not is_text(word):
                raise InputError(f"the argument {word} is not UTF-8 text. Rename it, or put it in a script.")
        try:
            app_for(next(iter(sys.argv[1:]), None))()
        finally:
            _flush(sys.stdout)
    except BrokenPipeError:
        sys.exit(READER_LEFT)
    except (MulliganError, OSError) as error:
        tell(
            f"{error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else str(error)
        )
        sys.exit(BAD_INPUT if isinstance(error, InputError) else UNAVAILABLE)
    finally:
        with suppress(OSError):
            _flush(sys.stderr)


def _flush(stream: TextIO | None) -> None:
    """Discard what a broken stream holds, or Python would try it again at exit, and exit with 120."""
    if stream:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise
