"""`doctor` on a fleet that is set up one step at a time."""

import json

from support.program import mulligan_in
from support.server import bare_server


def verdicts(team, status, **env):
    checks = json.loads(team("doctor", "--json", status=status, **env).stdout)["checks"]
    assert all(bool(each["fix"]) == (each["status"] != "ok") for each in checks)
    return {(each["check"], each["status"]): f"{each['message']} {each['fix']}" for each in checks}


def key_file(folder, name):
    (key := folder / name).touch(0o600)
    key.write_text(name * 8)
    return str(key)


def test_each_fault_is_named_with_its_fix_until_none_is_left(tmp_path):
    with mulligan_in(tmp_path / "alone") as alone:
        assert "mulligan up" in verdicts(alone, 1)["connection", "failed"]
    with bare_server(tmp_path) as address, mulligan_in(tmp_path, TEMPORAL_ADDRESS=address) as team:
        assert "nowhere" in verdicts(team, 1, TEMPORAL_NAMESPACE="nowhere")["connection", "failed"]
        found = verdicts(team, 1)
        assert "--retention 30d" in found["retention", "warning"]
        assert "--name MulliganPool --type Keyword" in found["search attributes", "failed"]
        assert "mulligan worker" in found["workers", "failed"] and ("store", "warning") in found

        team.start("worker", until_said="Ready")
        assert "mulligan node" in verdicts(team, 1)["nodes", "failed"]

        team.env |= {"MULLIGAN_KEY_FILE": key_file(tmp_path, "ours"), "MULLIGAN_ENFORCEMENT": "watchdog"}
        team.start("node", "--name", "a", until_said="Ready")
        team("apply", "-f", team.file({"kind": "Settings", "store": str(store := tmp_path / "store")}))
        found = verdicts(team, 0)
        assert {(check, "ok") for check in ("workers", "nodes", "key", "store", "clocks")} <= found.keys()
        assert found["enforcement", "warning"].startswith("a: only the watchdog")
        assert not [each for each in store.rglob("*") if each.is_file()]

        store.rename(tmp_path / "unmounted")
        found = verdicts(team, 1, MULLIGAN_KEY_FILE=key_file(tmp_path, "theirs"))
        assert (
            found["key", "failed"].startswith("a: another key") and "their key here" in found["key", "failed"]
        )
        assert found["store", "failed"].startswith("a: cannot use the store")
