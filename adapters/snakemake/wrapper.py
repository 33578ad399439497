"""Runs the Snakemake inside a job, so that the job's exit code and standard error say why it failed.

That is where Mulligan looks for a cause and a category, and Snakemake ends every failure alike. So its own
lines go to standard output. Stored jobs name this module.
"""

import argparse
import asyncio
import logging
import os
import re
import runpy
import sys
from contextlib import redirect_stderr, suppress
from pathlib import Path

# The result by which a job tells its node that its input is not there. It is then run on another.
MISSING_INPUT_RESULT = '{"mulligan": "missing-input"}'
_LOG_TAIL_BYTES = 2048
_COMMAND_ENDING = re.compile(
    r"(?:returned non-zero exit status (\d+)|died with <Signals\.\w+: (\d+)>)\.$", re.MULTILINE
)


class _FailureNotes(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._errors: list[str] = []
        self._log_files: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            self._errors.append(record.getMessage().removeprefix("RuleException:\n"))
            self._log_files += getattr(record, "log", ())
        return True

    @property
    def exit_code(self) -> int | None:
        """The exit code of the rule's command, as a shell gives it. Snakemake's own is always 1."""
        if not (self._errors and (found := _COMMAND_ENDING.search(self._errors[0]))):
            return None
        return int(found[1]) if found[1] else 128 + int(found[2])

    def tell(self) -> None:
        for name in dict.fromkeys(self._log_files):
            # A rule may fail before it writes its log.
            with suppress(OSError), Path(name).open("rb") as log:
                log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES, 0))
                print(log.read().decode(errors="replace").rstrip(), file=sys.stderr)
        # A command that failed has spoken for itself.
        if self._errors and not self._errors[0].startswith("CalledProcessError"):
            lines = (line for line in self._errors[0].split("\n") if not line.startswith(" "))
            print(" ".join(lines), file=sys.stderr)


def _wait_for_inputs(words: list[str]) -> list[str]:
    """Wait for the job's files, and return the arguments without them. Exit if they do not come.

    Snakemake would wait itself, but exits with 0 when it gives up.
    """
    from snakemake.io import wait_for_files  # type: ignore[import-untyped, import-not-found, unused-ignore]

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--wait-for-files", nargs="*", default=[])
    parser.add_argument("--wait-for-files-file")
    parser.add_argument("--latency-wait", type=int, default=5)
    flags, others = parser.parse_known_args(words)

    def wait_for(files: list[str]) -> None:
        with suppress(OSError):
            asyncio.run(wait_for_files(files, latency_wait=flags.latency_wait))
        if missing := [each for each in files if not os.path.exists(each)]:  # noqa: PTH110
            if result_file := os.environ.get("MULLIGAN_RESULT_FILE"):
                Path(result_file).write_text(MISSING_INPUT_RESULT)
            sys.exit(
                f"Missing files after a --latency-wait of {flags.latency_wait} s: {', '.join(missing[:20])}"
            )

    if listing := flags.wait_for_files_file:
        wait_for([listing])
        flags.wait_for_files += Path(listing).read_text().splitlines()
    wait_for(flags.wait_for_files)
    return [*others, "--latency-wait", str(flags.latency_wait)]


def main() -> None:
    """Run Snakemake. The arguments are Python's: `-m snakemake` and what follows."""
    module, *words = sys.argv[2:]
    sys.argv[1:] = [*_wait_for_inputs(words), "--quiet", "rules", "progress", "host"]
    logging.getLogger("snakemake.logging").addFilter(notes := _FailureNotes())
    try:
        with redirect_stderr(sys.stdout):
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if ending.code:
            notes.tell()
        sys.exit(ending.code and (notes.exit_code or ending.code))


if __name__ == "__main__":
    main()
