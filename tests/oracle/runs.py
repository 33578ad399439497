"""Runs an example by hand or through Mulligan, and reads what came of it."""

import multiprocessing
import os
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from wcmatch import glob

from oracle.examples import LATEST_SET_TIME

# Each `mulligan` is a fork of a process that has made its imports, which take most of a short run's time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["mulligan.cli.main", "mulligan.cli.handlers.run", "obstore.store", "oracle.runs"]
)
_DEEPEST = 5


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


def _facts(path, status):
    if stat.S_ISLNK(status.st_mode):
        return "link", path.readlink()
    if stat.S_ISDIR(status.st_mode):
        return "folder", oct(status.st_mode & 0o777)
    time = status.st_mtime_ns if status.st_mtime < LATEST_SET_TIME else "now"
    return oct(status.st_mode & 0o777), time, path.read_bytes()


def on_disk(folder):
    """Everything in a folder, by its real path."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    return {path: _facts(path, path.lstat()) for path in paths}


def named_outputs(project, patterns):
    """What a program finds if it reads the outputs: links are followed, and a dead one is None."""
    found, flags = {}, glob.GLOBSTAR | glob.DOTGLOB
    unread = [Path(each) for each in glob.glob(patterns, root_dir=project, flags=flags)]
    while unread:
        path = project / (name := unread.pop())
        if len(name.parts) <= _DEEPEST and name not in found and os.path.lexists(path):
            found[name] = _facts(path, path.stat()) if path.exists() else None
            unread += [name / each.name for each in path.iterdir()] if path.is_dir() else []
    return found
