"""The people who use a cluster, with the command line of whichever release they have."""

import asyncio

from chaos.cluster import best_answer
from chaos.trial import SCRIPT
from support.program import Mulligan


class Team:
    def __init__(self, cluster, release=""):
        self.ledgers, self.gate = cluster.folder / "ledgers", cluster.folder / "gate"
        self._program = Mulligan(
            cluster.folder / "team", TEMPORAL_ADDRESS=cluster.address, MULLIGAN_KEY_FILE=str(cluster.key)
        )
        self.install(release)

    def install(self, release):
        self._program.env["PYTHONPATH"] = release

    async def run(self, *arguments):
        return (await asyncio.to_thread(self._program, *arguments)).stdout

    async def json(self, *arguments):
        return await asyncio.to_thread(self._program.json, *arguments)

    async def apply(self, config):
        await self.run("apply", "-f", self._program.file(config))

    async def submit(self, name, *, failures=0, mebibytes=0, is_held=False, cpu=1, **fields):
        """A job that keeps a ledger. A held one runs until the gate's file exists."""
        command = [SCRIPT, self.ledgers, 0, failures, mebibytes, *([self.gate] if is_held else [])]
        job = {"name": name, "command": list(map(str, command)), "resources": {"cpu": cpu, "memory": "16Mi"}}
        return (await self.run("submit", self._program.file({"jobs": [job | fields]}))).strip()

    async def until(self, job, state, attempts):
        async def progress():
            record = await self.json("show", job)
            return record["state"], len(record["attempts"])

        await eventually(progress, (state, attempts))


async def eventually(call, expected):
    answer = await best_answer(call, lambda answer: answer == expected)
    assert answer == expected, f"{answer}\nis not\n{expected}"
