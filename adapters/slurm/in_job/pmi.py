"""Answers MPICH and its kin, whose ranks find each other by version 1 of the process management interface."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby

_FIXED = {
    "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "cmd=maxes kvsname_max=256 keylen_max=256 vallen_max=4096",
    "get_appnum": "cmd=appnum appnum=0",
    "finalize": "cmd=finalize_ack",
}


class PmiServer:
    def __init__(self, name: str, nodes: Sequence[int], reply: Callable[[int, bytes], None]) -> None:
        """`nodes` has the node of each task, and `name` tells the step from any other on a machine."""
        self._reply, self._size, self._lock = reply, len(nodes), threading.Lock()
        blocks = ",".join(f"({node},1,{len(list(tasks))})" for node, tasks in groupby(nodes))
        self._values = {"PMI_process_mapping": f"(vector,{blocks})"}
        self._answers = _FIXED | {
            "get_my_kvsname": f"cmd=my_kvsname kvsname={name}",
            "get_universe_size": f"cmd=universe_size size={len(nodes)}",
        }
        self._unread: dict[int, bytes] = defaultdict(bytes)
        self._at_barrier: list[int] = []
        # The tasks that have begun with MPI and not finished. They would wait for ever for one that died.
        self.unfinished: set[int] = set()
        self.abort_code: int | None = None

    def hear(self, task: int, data: bytes) -> None:
        with self._lock:
            *lines, self._unread[task] = (self._unread[task] + data).split(b"\n")
            for line in lines:
                self._answer(task, dict(word.partition("=")[::2] for word in line.decode("latin-1").split()))

    def _answer(self, task: int, asked: dict[str, str]) -> None:
        command, hearers = asked.get("cmd", ""), [task]
        (self.unfinished.discard if command == "finalize" else self.unfinished.add)(task)
        if command == "put":
            self._values[asked["key"]], answer = asked.get("value", ""), "cmd=put_result rc=0 msg=success"
        elif command == "get" and asked["key"] in self._values:
            answer = f"cmd=get_result rc=0 msg=success value={self._values[asked['key']]}"
        elif command == "barrier_in":
            self._at_barrier.append(task)
            if len(self._at_barrier) < self._size:
                return
            hearers, self._at_barrier, answer = self._at_barrier, [], "cmd=barrier_out"
        elif command == "abort":
            self.abort_code = int(asked.get("exitcode", 1)) % 256
            return
        else:
            answer = self._answers.get(command, f"cmd={command}_result rc=-1 msg=unknown")
        for each in hearers:
            self._reply(each, f"{answer}\n".encode("latin-1"))
