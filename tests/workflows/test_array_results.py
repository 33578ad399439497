"""A sweep from a team's workflow, on the test kit."""

from temporalio import workflow

from mulligan.client import InputError, Job
from mulligan.workflows import array_results, child_job, run_job


@workflow.defn(sandboxed=False)
class Sweep:
    @workflow.run
    async def run(self, size: int):
        array = await run_job(
            Job("x", matrix={"n": range(size)}, inputs=["absent"], outputs=["*.pt"], pack=8)
        )
        try:
            return [[each.params["n"], len(each.result)] for each in await array_results(array.id)]
        except InputError as error:
            return str(error)


async def test_a_workflow_reads_more_results_than_one_call_to_temporal_holds(mulligan_fleet, monkeypatch):
    await mulligan_fleet.add_node("a")
    mulligan_fleet.script(result=lambda variables: "x" * (60_000 + int(variables["n"])))
    assert await mulligan_fleet.run_workflow(Sweep.run, 80, workflows=[Sweep]) == [
        [n, 60_000 + n] for n in range(80)
    ]
    monkeypatch.setattr(child_job, "_MOST_RESULTS_BYTES", 100_000)
    assert "pass the limit" in await mulligan_fleet.run_workflow(Sweep.run, 2, workflows=[Sweep])


async def test_the_kit_needs_neither_the_store_nor_the_files(mulligan_fleet, tmp_path):
    await mulligan_fleet.add_node("a")
    await mulligan_fleet.apply({"kind": "Settings", "store": str(tmp_path / "no/such/mount")})
    record = await mulligan_fleet.run(Job("x", inputs=["absent"], outputs=["*.pt"]))
    assert (record.state, await mulligan_fleet.client.fetch(record.id, tmp_path)) == ("Succeeded", [])
