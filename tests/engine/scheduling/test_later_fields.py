"""A job that uses a new field, in a fleet that is partly upgraded. `failFast` stands in for that field."""

from mulligan.engine.job.initial_state import first_params
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import NodeUpdate
from mulligan.engine.scheduling.reasons import reasons_for
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.later_fields import LATER_FIELDS, known_levels, level_of
from support.pools import ask_of, settle
from support.specs import node
from support.world import restored

OF_THE_FIRST_LEVEL = """
    name queue jobSetId template command init startWindow resources priority timeLimit gracePeriod env workingDir
    nodeSelector tolerations image clientId failFast retryPolicy backoff replicas array maxParallel pack after schedule
    keepRunningOffline secrets namespace callerDir pod
"""


def test_every_job_field_has_a_level():
    assert {field.alias for field in JobSpec.model_fields.values()} == {
        *OF_THE_FIRST_LEVEL.split(),
        *LATER_FIELDS,
        # It comes only with `inputs`.
        "inputsDigest",
    }


def test_a_job_with_a_new_field_waits_for_a_node_that_knows_it_and_says_so(monkeypatch):
    monkeypatch.setitem(LATER_FIELDS, "failFast", 7)
    new, plain = JobSpec(command="x", fail_fast=True), JobSpec(command="x")
    assert (level_of(new), level_of(plain), known_levels()[-1]) == (7, 1, 7)
    pool = PoolMachine("p", Config())
    pool.handle(NodeUpdate(sequence=1, state="up", spec=node("old")), 10)
    for name, spec in (("new", new), ("plain", plain)):
        pool.handle(ask_of(name, shape=first_params(spec).shape), 10)
    assert {each.job: each.kind for each in settle(pool, 10)} == {"plain": "grant", "new": "waiting"}
    [reason] = reasons_for("new", pool.scheduler)
    assert reason.words() == "The job needs an upgraded node: no node that suits it knows the field failFast."
    pool.handle(NodeUpdate(sequence=1, state="up", spec=node("new", cpu=1), known_fields=("failFast",)), 10)
    pool = restored(pool)
    pool.handle(ask_of("second", 1, shape=first_params(new).shape), 10)
    assert [(each.job, each.seats[0].node) for each in settle(pool, 10)] == [("new", "new")]
    [no_room] = reasons_for("second", pool.scheduler)
    assert "1 of 2 runs a release that does not know the field failFast" in no_room.words()
