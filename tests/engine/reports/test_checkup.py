from mulligan.engine import names
from mulligan.engine.attempt.node_queries import NodeFacts
from mulligan.engine.reports import findings

SOUND = NodeFacts(
    version="1", called_at=100.2, given_at=100, enforcement="cgroup-v2", key="same", store_error=None
)


def faults(**nodes):
    return [each.message for each in findings.of_nodes(nodes, "1", has_key=True) if each.status != "ok"]


def test_only_the_nodes_that_differ_are_named():
    assert not faults(a=SOUND)
    assert faults(a=SOUND, b=SOUND.but(called_at=40), c=SOUND.but(version="2")) == [
        "c: 2, where this command is 1.",
        "b: its clock is about 60 s behind Temporal's.",
    ]


def test_a_fault_of_many_nodes_is_one_finding():
    [fault] = faults(**{f"n{number}": SOUND.but(key="not-required") for number in range(500)})
    assert "and 495 more: whoever can reach" in fault


def test_a_worker_that_gives_no_version_is_named_as_unknown():
    workers = dict(map(names.split_worker_identity, ["7@old", names.worker_identity("8@new", "0.4.0")]))
    found = findings.of_workers(workers, "0.4.0")
    assert found.status == "warning" and "(7@old: unknown)" in found.message


def test_a_node_whose_key_alone_differs_is_the_one_to_change():
    found = findings.of_nodes({"a": SOUND, "b": SOUND.but(key="other")}, "1", has_key=True)
    assert [each.fix for each in found if each.fix] == [
        "Copy this key there, and name it in MULLIGAN_KEY_FILE."
    ]
