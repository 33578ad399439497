from mulligan.engine.pool.fleet_figures import Series, fleet_figures
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import GROUP_LABEL, NodeSpec
from support.specs import GI


def test_capacity_is_counted_by_state_and_a_node_in_trouble_is_named_unless_it_is_a_pilot():
    pool = PoolMachine("p", Config())
    fleet = pool.scheduler.fleet
    for name, away_since, labels in (("a", None, {}), ("b", 5, {}), ("pilot", 5, {GROUP_LABEL: "g"})):
        spec = NodeSpec(name=name, resources={"cpu": "1500m", "memory": "2Gi"}).but(labels=labels)
        fleet.update(fleet.node(name), spec, away_since=away_since, cordoned=False)
    figures = fleet_figures(fleet, pool.learned)
    assert {series: value for series, value in figures.items() if value} == {
        Series("mulligan_nodes", "Ready"): 1,
        Series("mulligan_capacity_cpu_cores", "Ready"): 1.5,
        Series("mulligan_capacity_memory_bytes", "Ready"): 2 * GI,
        Series("mulligan_nodes", "Away"): 2,
        Series("mulligan_capacity_cpu_cores", "Away"): 3,
        Series("mulligan_capacity_memory_bytes", "Away"): 4 * GI,
        Series("mulligan_node_trouble", "Away", "b"): 1,
    }
    assert figures[Series("mulligan_nodes", "Unhealthy")] == 0
