"""The elastic attempts' cgroup under v2, with plain files that stand in for the kernel's."""

import asyncio
import time
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.live import LiveAttempts
from mulligan.activities.node.memory_guard import MemoryGuard
from mulligan.activities.node.shared_limit import SharedLimit
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import moment
from mulligan.engine.scheduling.growth import GrowthTerms
from support.specs import MI, node

ELASTIC = GrowthTerms(request=200 * MI, booking=200 * MI, limit=1000 * MI, settle_after=60)


class Node:
    """Of 1000Mi."""

    def __init__(self, path):
        (path / "cgroup.controllers").touch()
        self.dirs = NodeDirs(path / "node")
        setup = SimpleNamespace(spec=node("n", memory="1000Mi"), dirs=self.dirs, cgroup_parent=str(path))
        self.live, self.cgroup = LiveAttempts(self.dirs), SharedLimit.of(setup).path
        self.folder_of = Mock(wraps=self.dirs.attempt)
        self.guard = MemoryGuard(None, setup, self.live, self.folder_of)

    def start(self, job, mebibytes=200, elastic=None):
        attempt = AttemptId(job=job, submitted_at=moment(0), number=1)
        request = Mock(id=attempt, resources={"memory": mebibytes * MI}, agent="a", gpus=(), elastic=elastic)
        self.dirs.attempt(attempt).path.mkdir(parents=True)
        self.live.add(request, b"")
        self.guard.admit(request)
        return self.dirs.attempt(attempt)

    def charge(self, mebibytes, *, cache=0):
        (self.cgroup / "memory.current").write_text(str((mebibytes + cache) * MI))
        (self.cgroup / "memory.stat").write_text(
            f"active_file 0\ninactive_file {cache * MI}\nslab_reclaimable 0"
        )

    async def look(self):
        """Let the guard look once. Return how long it would then pause."""
        with patch("asyncio.sleep", side_effect=StopAsyncIteration) as sleep, suppress(StopAsyncIteration):
            await asyncio.wait_for(self.guard.keep_watching(), 60)
        return sleep.call_args.args[0]

    @property
    def limit(self):
        return int((self.cgroup / "memory.max").read_text()) // MI


@pytest.fixture
def here(tmp_path):
    return Node(tmp_path)


def test_an_attempt_starts_with_the_room_there_is_now_and_not_what_an_earlier_one_had(here):
    rigid = here.start("rigid", 950)
    here.start("first", elastic=ELASTIC)
    assert here.limit == 50
    rigid.result.touch()
    here.start("second", elastic=ELASTIC)
    assert here.limit == 1000


async def test_a_limit_that_another_has_changed_is_put_back(here):
    here.start("elastic", elastic=ELASTIC)
    here.charge(10)
    await here.look()
    (here.cgroup / "memory.max").write_text(str(50 * MI))
    await here.look()
    assert here.limit == 1000


async def test_the_limit_is_lowered_past_page_cache_but_never_so_that_the_kernel_kills(here):
    here.start("elastic", elastic=ELASTIC)
    here.start("rigid", 700)
    here.charge(400)
    await here.look()
    assert here.limit == 1000
    here.charge(100, cache=800)
    await here.look()
    assert here.limit == 300


async def test_a_look_that_stalls_does_not_put_off_the_next(here):
    folder = here.start("elastic", elastic=ELASTIC)
    here.folder_of.side_effect = lambda _: time.sleep(0.5) or folder
    assert await here.look() < 5
