"""A node's fork server: it finds a supervisor for each folder that its agent sends, and ends with the agent.

Starting Python costs more than most short jobs do, and so do the page faults after a fork. So supervisors
are forks of this process, and one that has finished takes the next attempt if that comes soon.
"""

import gc
import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import REQUEST_BYTES, AttemptDir, PackDir, write_json
from mulligan.worker.supervisor.attempt import supervise
from mulligan.worker.supervisor.batch import supervise_batch
from mulligan.worker.supervisor.launcher import has_children
from mulligan.worker.supervisor.visit import wait_for_callers

_IDLE_SECONDS = 5.0
_MOST_IDLE = 32

# A folder's path, and its FIFO.
Assignment = tuple[bytes, int]


def _receive(sender: socket.socket) -> Assignment | None:
    path, alive, _, _ = socket.recv_fds(sender, REQUEST_BYTES, 1, socket.MSG_WAITALL)
    return (path, alive[0]) if len(path) == REQUEST_BYTES else None


def _supervise(folder: AttemptDir) -> None:
    if (pack := PackDir(folder.path)).batch.exists() or pack.cgroup.exists():
        supervise_batch(pack)
        return
    result = supervise(folder)
    folder.restore()
    write_json(folder.result, result)


def _be_supervisor(request: Assignment | None, offering: socket.socket) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A job would inherit what an agent ignores, as under `nohup`, and its shell could not even trap that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while request:
        folder = AttemptDir(Path(os.fsdecode(request[0].rstrip(b"\0"))))
        try:
            _supervise(folder)
        except Exception:
            with folder.errors.open("a") as errors:
                traceback.print_exc(file=errors)
            return
        # A process that got away would be charged to the next attempt. A thread that hangs on the log, or
        # on a slow caller, may delay our exit, and the agent must not wait for that.
        if has_children() or threading.active_count() > 1:
            os.close(request[1])
            wait_for_callers()
            return
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(offering, [b"."], [theirs.fileno()])
            os.close(request[1])
            request = _receive(ours)


def _hand_over(request: Assignment, idle: list[socket.socket]) -> bool:
    while idle:
        with idle.pop() as supervisor, suppress(OSError):
            socket.send_fds(supervisor, [request[0]], [request[1]])
            return True
    return False


def main() -> None:
    agent, (offers, offering) = socket.socket(fileno=sys.stdin.fileno()), socket.socketpair()
    idle: list[socket.socket] = []
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # A collection in a child would copy every page that it looked at.
    gc.freeze()
    while True:
        ready = select.select([offers, agent], [], [], _IDLE_SECONDS if idle else None)[0]
        if offers in ready:
            idle += [socket.socket(fileno=each) for each in socket.recv_fds(offers, 1, 1)[1]]
        elif agent in ready:
            if not (request := _receive(agent)):
                return
            if not _hand_over(request, idle) and not os.fork():
                try:
                    offers.close()
                    _be_supervisor(request, offering)
                finally:
                    os._exit(0)
            os.close(request[1])
        while len(idle) > (_MOST_IDLE if ready else 0):
            idle.pop(0).close()


if __name__ == "__main__":
    main()
