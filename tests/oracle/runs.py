"""Runs an example by hand or through Mulligan."""

import multiprocessing
import os
import sys
from typing import NamedTuple

# Each `mulligan` is a fork of a process that has made its imports, which take most of a short run's time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["mulligan.cli.main", "mulligan.cli.handlers.run", "oracle.runs"])


class Result(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


def run(example, command, project, env):
    """Run a command in the project, with its standard streams as the example has them."""
    out, err, given = (project.parent.with_suffix(each) for each in (".out", ".err", ".in"))
    given.write_bytes(example.stdin or b"")
    if example.stdout == "pipe":
        os.mkfifo(out)
    else:
        out.write_bytes(b"from before\n")
    streams = [
        (os.devnull if example.stdin is None else given, os.O_RDONLY),
        (out, os.O_WRONLY | (os.O_APPEND if example.stdout == "append" else os.O_TRUNC)),
        (err, os.O_WRONLY | os.O_CREAT),
    ]
    process = _FORKS.Process(target=_become, args=(command, project, env, streams))
    process.start()
    piped = out.read_bytes() if example.stdout == "pipe" else None
    process.join(150)
    process.kill()
    return Result(
        process.exitcode, out.read_bytes() if piped is None else piped, err.read_text(errors="replace")
    )


def _become(command, project, env, streams):
    for number, (path, flags) in enumerate(streams):
        os.dup2(opened := os.open(path, flags), number)
        os.close(opened)
    os.chdir(project)
    os.umask(0o022)
    os.environ.clear()
    os.environ.update(env)
    if command[0] != "mulligan":
        os.execvp(command[0], command)
    from mulligan.cli.main import main

    sys.argv, sys.stdin, sys.stdout, sys.stderr = (
        command,
        os.fdopen(0),
        os.fdopen(1, "w"),
        os.fdopen(2, "w", 1),
    )
    main()
