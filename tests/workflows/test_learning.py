"""Learning, with the real defaults, on the time-skipping server."""

import pytest

from mulligan.activities.temporal import rpc
from mulligan.activities.temporal.rerun import Reruns
from mulligan.client import Job
from mulligan.engine.job.state import State
from mulligan.engine.pool.messages import Drain
from mulligan.engine.retry.failure import Ending
from mulligan.testing._scripted_nodes import Behaviour
from mulligan.testing._scripted_pool import scripted_pool
from support.specs import GI, MI, load

ONE_SLOT = "{kind: Node, name: a, resources: {cpu: 1, memory: 4Gi}}"
ROOMY = "{kind: Node, name: b, resources: {cpu: 8, memory: 4Gi}}"
COOLING = "{kind: RetryPolicy, name: default, retryLimit: 3, defaultAction: Retry, cooldown: {}}"
LEARNING = "{kind: RetryPolicy, name: default, retryLimit: 0, learnMemory: true}"


def jobs(*entries):
    return "jobs: [" + ", ".join(f"{{name: t, {entry}}}" for entry in entries) + "]"


def by_command(request):
    """The command is the exit code, or with a unit the memory that the job needs."""
    command = request.spec.command
    return (
        Behaviour(needs_memory=int(command[:-2]) * MI)
        if command.endswith("Mi")
        else Behaviour(exit_code=int(command))
    )


async def template(fleet):
    [found] = await fleet.pool.templates(await fleet.now())
    return found


async def seconds_to_start(fleet, entry):
    [record] = await fleet.finish(await fleet.load(load(jobs(entry))), step=20)
    return (record.attempts[0].started_at - record.submitted_at).total_seconds()


@pytest.mark.parametrize("replicas", [1, 3])
async def test_the_start_window_grows_from_five_minutes_to_ten_and_twenty(replicas):
    def starts_in_a_quarter_of_an_hour(request):
        if request.start_window >= 900:
            return Behaviour()
        return Behaviour(
            ending=Ending.START_TIMEOUT if request.id.rank == replicas - 1 else None, exit_code=143
        )

    async with scripted_pool(starts_in_a_quarter_of_an_hour) as fleet:
        [record] = await fleet.finish(
            await fleet.load(
                load(ROOMY, jobs(f"command: x, init: [y], failFast: true, replicas: {replicas}"))
            )
        )
    assert [(each.start_window_seconds, each.decision) for each in record.attempts] == [
        (300, "requeue"),
        (600, "requeue"),
        (1200, None),
    ]


async def test_a_cooldown_is_entered_delays_other_jobs_and_is_cleared_by_a_success():
    async with scripted_pool(by_command) as fleet:
        [looping] = await fleet.finish(await fleet.load(load(ROOMY, COOLING, jobs("command: 1"))), step=5)
        assert [each.delay_seconds for each in looping.attempts] == [0, 0, 120, None]
        assert await seconds_to_start(fleet, "command: 0") >= 120
        assert ((await template(fleet)).cooldown_until, (await template(fleet)).failure_times) == (None, {})


async def test_a_cooldown_expires_after_five_minutes_without_a_failure():
    async with scripted_pool(by_command) as fleet:
        await fleet.finish(await fleet.load(load(ROOMY, COOLING, jobs(*["command: 1, failFast: true"] * 3))))
        assert (await template(fleet)).cooldown_until
        await fleet.skip(301)
        assert (await template(fleet)).cooldown_until is None
        [record] = await fleet.finish(await fleet.load(load(jobs("command: 0"))))
    assert record.state == "Succeeded"


async def test_a_cooldown_reaches_a_job_that_was_already_waiting():
    async with scripted_pool(by_command) as fleet:
        [waiting] = await fleet.load(
            load(
                ROOMY,
                COOLING,
                "{kind: Settings, waitForNodes: true}",
                jobs("command: 0, nodeSelector: {a: b}"),
            )
        )
        await fleet.until(fleet.pool.job_sets)
        await fleet.finish(await fleet.load(load(jobs(*["command: 1, failFast: true"] * 3))))
        record = await fleet.until(
            lambda: fleet.record(waiting), lambda record: record.state is State.BACKOFF
        )
    assert "cooling down" in record.message


async def test_a_drained_or_cancelled_attempt_is_no_failure():
    async with scripted_pool(lambda request: Behaviour(ending=None, exit_code=143)) as fleet:
        [job] = await fleet.load(load(ROOMY, COOLING, jobs("command: x")))
        for attempt in (1, 2, 3, 4):
            await fleet.until(
                lambda: fleet.record(job), lambda _, attempt=attempt: len(fleet.nodes.requests) == attempt
            )
            await (
                rpc.tell_pool(fleet.client, "default", [Drain(node="b")])
                if attempt < 4
                else fleet.jobs.cancel([job])
            )
        await fleet.finish([job])
        found = await template(fleet)
    assert (found.attempts, found.failures, found.failure_times, found.cooldown_until) == (4, 0, {}, None)


async def test_jobs_that_already_wait_are_sized_from_one_that_just_finished():
    async with scripted_pool(by_command) as fleet:
        ids = await fleet.load(load(LEARNING, jobs(*["command: 200Mi, resources: {memory: 3Gi}"] * 3)))
        await fleet.until(fleet.pool.job_sets, lambda sets: sets and sets[0].waiting == 3)
        await fleet.load(load(ONE_SLOT))
        first, second, third = [record.attempts[0] for record in await fleet.finish(ids)]
    assert 3 * GI == first.memory_bytes > 400 * MI > second.memory_bytes > third.memory_bytes > 200 * MI
    assert (
        third.memory_reason
        == "Learned from 2 runs of template t, which peaked at 200Mi. The job asked for 3Gi."
    )


async def test_our_wrong_guess_costs_no_budget_but_an_oom_at_the_request_does():
    async with scripted_pool(by_command) as fleet:
        await fleet.finish(
            await fleet.load(load(ONE_SLOT, LEARNING, jobs("command: 200Mi, resources: {memory: 1Gi}")))
        )
        [record] = await fleet.finish(
            await fleet.load(load(jobs("command: 2000Mi, resources: {memory: 1Gi}")))
        )
    assert [(each.memory_bytes // MI, each.decision) for each in record.attempts] == [
        (328, "requeue"),
        (492, "requeue"),
        (1024, "fail_default"),
    ]


async def test_a_learned_size_never_exceeds_what_can_be_placed():
    async with scripted_pool(by_command) as fleet:
        await fleet.finish(
            await fleet.load(load(ONE_SLOT, LEARNING, jobs("command: 4000Mi, resources: {memory: 4Gi}")))
        )
        [record] = await fleet.finish(
            await fleet.load(load(jobs("command: 4000Mi, resources: {memory: 1Gi}")))
        )
    assert [each.memory_bytes for each in record.attempts] == [4 * GI]


async def test_a_learned_size_stays_within_the_policys_max():
    rule = "{action: Retry, onCategory: oom, mutate: {resources: {memory: {factor: 2, max: 100Mi}}}}"
    async with scripted_pool(by_command) as fleet:
        await fleet.load(
            load(ONE_SLOT, f"{{kind: RetryPolicy, name: default, learnMemory: true, rules: [{rule}]}}")
        )
        leaky = load(jobs("command: 9999Mi, resources: {memory: 64Mi}"))
        records = [(await fleet.finish(await fleet.load(leaky)))[0] for _ in range(3)]
    assert [record.attempts[0].memory_bytes // MI for record in records] == [64, 100, 100]


async def test_jobs_of_a_learned_size_still_expose_a_bad_node():
    rule = "{action: Retry, onExitCodes: {values: [1]}, mutate: {affinity: {avoidSameNode: true}}}"
    async with scripted_pool(
        lambda request: Behaviour(exit_code=int(request.node == "a"), needs_memory=MI)
    ) as fleet:
        await fleet.finish(
            await fleet.load(
                load(
                    ROOMY,
                    f"{{kind: RetryPolicy, name: default, retryLimit: 1, learnMemory: true, rules: [{rule}]}}",
                    jobs("command: x"),
                )
            )
        )
        await fleet.load(load(ONE_SLOT))
        for _ in range(3):
            [record] = await fleet.finish(await fleet.load(load(jobs("command: x"))))
        assert [each.state for each in await fleet.pool.nodes()] == ["Quarantined", "Ready"]
    assert [each.memory_bytes // MI for each in record.attempts] == [66, 66]


async def test_failures_from_before_a_manual_retry_blame_no_node():
    async with scripted_pool(lambda request: Behaviour(exit_code=int(request.id.number == 1))) as fleet:
        ids = await fleet.load(load(ONE_SLOT, jobs(*["command: x"] * 3)))
        await fleet.finish(ids)
        await fleet.load(load(ROOMY))
        await fleet.pool.cordon(["a"], cordoned=True)
        assert [await Reruns(fleet.client).retry(job) for job in ids] == [True] * 3
        assert [record.attempts[1].node for record in await fleet.finish(ids)] == ["b"] * 3
        assert [each.reason for each in await fleet.pool.nodes()] == [None, None]


async def test_a_bad_node_is_quarantined_used_only_as_a_last_resort_and_tried_again():
    bad = "{kind: Node, name: bad, resources: {cpu: 3, memory: 4Gi}, labels: {name: bad}}"
    policy = "{kind: RetryPolicy, name: default, retryLimit: 1, rules: [{action: Retry, onExitCodes: {values: [1]}, mutate: {affinity: {avoidSameNode: prefer}}}]}"

    async def first_node(entry="command: x"):
        return (await fleet.finish(await fleet.load(load(jobs(entry)))))[0].attempts[0].node

    async with scripted_pool(lambda request: Behaviour(exit_code=int(request.node == "bad"))) as fleet:
        await fleet.load(load(ROOMY, bad, policy))
        assert [await first_node() for _ in range(4)] == ["bad", "bad", "bad", "b"]
        status = (await fleet.pool.nodes())[1]
        assert (status.state, "failed here and then succeeded elsewhere" in status.reason) == (
            "Quarantined",
            True,
        )
        assert await first_node("command: x, nodeSelector: {name: bad}, failFast: true") == "bad"
        await fleet.skip(500)
        assert await first_node() == "b"
        await fleet.skip(101)
        assert [await first_node() for _ in range(4)] == ["bad", "bad", "bad", "b"]
        await fleet.pool.cordon(["bad"], cordoned=False)
        assert await first_node() == "bad"


async def test_one_index_that_keeps_crashing_is_slowed_and_its_healthy_siblings_are_not(mulligan_fleet):
    fleet = mulligan_fleet
    policy = {"retryLimit": 3, "defaultAction": "Retry", "backoff": {"initialDelay": "1s"}, "cooldown": {}}
    await fleet.apply({"kind": "RetryPolicy", "name": "default"} | policy)
    await fleet.add_node("a")
    fleet.script(takes="10s", exits=lambda job: int(job["MULLIGAN_INDEX"] == "0"))
    array = await fleet.client.submit(Job("x", array=7, max_parallel=2))
    await fleet.wait(array)
    crashing, *healthy = [(await fleet.client.get(f"{array}.{index}")).attempts for index in range(7)]
    assert [each.delay_seconds == 120 for each in crashing] == [False, False, True, False]
    assert all(once.finished_at < crashing[-1].started_at for [once] in healthy)


async def test_a_success_in_a_pack_clears_the_failure_times_of_that_index_alone(mulligan_fleet):
    fleet = mulligan_fleet
    await fleet.add_node("a")
    fleet.script(exits=[1])
    for array in (None, "4-7"):
        await fleet.run(Job("x", name="t", array=array))
    fleet.script()
    await fleet.run(Job("x", name="t", array="5-6", pack=2))
    found = await fleet._scripted.until(lambda: template(fleet._scripted), lambda found: found.successes == 2)
    assert (len(found.failure_times), {"4", "7"} <= found.failure_times.keys()) == (3, True)
