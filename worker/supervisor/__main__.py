"""A node's nursery: it forks a supervisor for each folder that its agent sends, and ends with the agent.

A fork costs a few milliseconds, where starting Python costs most of what a short job does.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from pathlib import Path

from mulligan.activities.attempt_dir import REQUEST_BYTES, AttemptDir, write_json
from mulligan.worker.supervisor.attempt import supervise


def _become_supervisor(folder: AttemptDir) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        write_json(folder.result, supervise(folder))
    except Exception:
        with folder.errors.open("a") as errors:
            traceback.print_exc(file=errors)


def main() -> None:
    agent = socket.socket(fileno=sys.stdin.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection in a child would copy every page that it looked at.
    gc.freeze()
    while True:
        request, alive, _, _ = socket.recv_fds(agent, REQUEST_BYTES, 1, socket.MSG_WAITALL)
        if len(request) < REQUEST_BYTES:
            return
        if not os.fork():
            try:
                _become_supervisor(AttemptDir(Path(os.fsdecode(request.rstrip(b"\0")))))
            finally:
                os._exit(0)
        os.close(*alive)


if __name__ == "__main__":
    main()
