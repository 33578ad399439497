"""A node's agent with real supervisors, called as a job would call it, with no server."""

import asyncio
import os
from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import AsyncMock, Mock

from temporalio.testing import ActivityEnvironment

from mulligan.activities.node.attempts import AttemptActivities
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.options import NodeOptions
from mulligan.activities.node.process import runner
from mulligan.activities.node.process.environment import InheritedEnvironment
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trust import Trust
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.pack import PackCheck
from mulligan.engine.model import moment
from mulligan.engine.spec.job import JobSpec
from support.specs import MI, node
from support.waiting import pid_in


class Node:
    def __init__(self, path):
        self.path, self.dirs = path, NodeDirs(path / "node")
        self.dirs.root.mkdir(exist_ok=True)
        self.options = NodeOptions()
        self.setup = NodeSetup(
            pool="p", spec=node("n"), address="n", dirs=self.dirs, cgroup_parent=None, trust=Trust(), options=lambda: self.options,
            inheritance=lambda _: InheritedEnvironment(env={"PATH": os.environ["PATH"], "OUT": str(path)}, umask=0o22),
        )  # fmt: skip
        self.agent = self.runner = None

    async def restart(self, **changes):
        self.close()
        self.setup = replace(self.setup, **changes)
        client = Mock(get_async_activity_handle=lambda **_: AsyncMock())
        self.runner = runner.ProcessRunner(client, self.setup)
        self.agent = AttemptActivities(client, self.setup, "agent", self.runner, lambda _: None)
        await self.agent.recover()

    def close(self):
        if self.agent:
            self.agent.close()
            self.runner.close()

    async def call(self, request):
        environment = ActivityEnvironment()
        environment.info = replace(environment.info, started_time=datetime.now(UTC), task_token=os.urandom(4))
        return await asyncio.wait_for(environment.run(self.agent.run, request), 60)

    async def repeat(self, request, **changes):
        return await self.call(request.but(is_repeat=True, **changes))

    async def finish(self, request, *, is_repeat=False):
        """A call is answered with nothing after some seconds, and is then repeated."""
        outcome = await self.call(request.but(is_repeat=is_repeat))
        while not outcome:
            outcome = await self.repeat(request)
        return outcome

    async def leave_running(self, request):
        """Returns the pid that its command writes."""
        call = asyncio.create_task(self.call(request))
        pid = await asyncio.to_thread(pid_in, self.path / "pid")
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        return pid

    async def check(self, request, **asked):
        return await self.agent.check_pack(PackCheck(id=request.id, node="n", **{"known": 0} | asked))

    async def until_reported(self, request, count):
        """Returns a pack's progress, once it has so many outcomes and runs the next index."""
        async with asyncio.timeout(60):
            while not (
                (found := await self.check(request)) and found.started_at and len(found.outcomes) >= count
            ):
                await asyncio.sleep(0.01)
        return found

    @property
    def starts(self):
        return (self.path / "starts").read_text().split() if (self.path / "starts").exists() else []


def request_for(command, job="j", pack=None, gpus=(), **spec):
    return AttemptRequest(
        id=AttemptId(job=job, submitted_at=moment(0), number=1), pool="p", node="n", agent="agent", first_address="n",
        spec=JobSpec(command=f"echo ${{MULLIGAN_INDEX:-j}} >> $OUT/starts; {command}", array=pack and pack.count, **spec), pack=pack, gpus=gpus,
        resources={"cpu": 1000, "memory": 64 * MI}, start_window=60, config_version=0, node_lost_after=600,
    )  # fmt: skip
