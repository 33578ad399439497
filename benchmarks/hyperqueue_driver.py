"""A HyperQueue server and worker, which run what each line of input asks: see `rigs.Rig.start_driver`.

usage: unshare --net --uts --map-root-user python hyperqueue_driver.py FOLDER SLOTS
"""

import fcntl
import json
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

LOOK_INTERVAL = 0.01
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
INTERFACE = struct.Struct("16sH22x")


class UnfinishedError(Exception):
    pass


def use_loopback():
    """HyperQueue listens on every address, and connects by the host's name."""
    with socket.socket() as control:
        [_, flags] = INTERFACE.unpack(fcntl.ioctl(control, SIOCGIFFLAGS, INTERFACE.pack(b"lo", 0)))
        # Only in a new namespace is it down.
        if flags & IFF_UP:
            sys.exit("HyperQueue needs a network namespace of its own. Run this under `unshare --net --uts`.")
        fcntl.ioctl(control, SIOCSIFFLAGS, INTERFACE.pack(b"lo", IFF_UP))
    socket.sethostname("localhost")


def wait(client, job_id):
    """HyperQueue's own wait sleeps a second between looks, so each is left after its first."""

    def leave_if_unfinished(jobs):
        if not jobs[job_id]["completed"]:
            raise UnfinishedError

    while True:
        with suppress(UnfinishedError):
            failed = client.connection.wait_for_jobs([job_id], leave_if_unfinished)
            assert not failed
            return
        time.sleep(LOOK_INTERVAL)


def job_of(tasks, folder):
    job = Job(default_workdir=folder)
    for _ in range(tasks):
        job.program(["true"])
    return job


def main(folder, slots):
    use_loopback()
    with LocalCluster(str(folder / "server"), WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        for asked in map(json.loads, sys.stdin):
            ids = [client.submit(job_of(asked.get("array", 1), folder)).id for _ in range(asked["count"])]
            for job_id in ids:
                wait(client, job_id)
            print("done", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
