"""Arrays whose indices do not count from 0, and jobs with numbers for ids."""

import asyncio

import pytest

from mulligan.client import InputError, Job
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.specs import load


@pytest.mark.parametrize("pack", ["", ", pack: 2"])
async def test_each_job_has_its_own_index_also_in_a_pack(pack):
    broken = {14}

    def script(request):
        return Behaviour(exit_code=int(request.index in broken), result=str(request.index).encode())

    node, jobs = (
        "{kind: Node, name: a, resources: {cpu: 2, memory: 4Gi}}",
        f'jobs: [{{command: x, array: "3,10-18:4,40"{pack}}}]',
    )
    async with scripted_pool(script) as fleet:
        [array] = await fleet.finish(await fleet.load(load(node, jobs)))
        records = [await fleet.jobs.wait(f"{array.id}.{index}") for index in (3, 10, 14, 18, 40)]
        with pytest.raises(InputError, match="no job"):
            await fleet.record(f"{array.id}.0")
    assert (array.size, array.succeeded, array.failed) == (5, 4, 1)
    assert [(each.index, each.result) for each in records] == [
        (3, 3),
        (10, 10),
        (14, None),
        (18, 18),
        (40, 40),
    ]


async def test_submitters_of_the_same_second_get_different_numbers(mulligan_fleet):
    await mulligan_fleet.add_node("a", cpu=8)
    client = mulligan_fleet.client
    ids = await asyncio.gather(*(client.submit(Job("x", numeric_id=True)) for _ in range(6)))
    assert len(set(map(int, ids))) == 6
    assert (await client.run(Job("x", after=ids[:2]))).state == "Succeeded"
