"""What a past release put in a store, read by this one on a node that has no copy of its own."""

import pytest

from support.program import mulligan_in, shared_key
from support.releases import past_release
from support.server import bare_server

pytestmark = pytest.mark.timeout(600)
RESUMES = """cat data.txt > seen.txt; cd "$MULLIGAN_CHECKPOINT_DIR"
[ -e deep/step ] || { mkdir deep; echo one > deep/step; ln -s deep/step latest; exit 1; }
cat latest >> "$OLDPWD/seen.txt"
"""


def test_its_outputs_are_fetched_and_feed_a_new_job_and_a_retry_gets_its_inputs_and_checkpoint(tmp_path):
    old = past_release("0.5.0", tmp_path / "old")
    with (
        bare_server(tmp_path) as address,
        mulligan_in(
            tmp_path / "user", TEMPORAL_ADDRESS=address, PYTHONPATH=old, **shared_key(tmp_path)
        ) as user,
    ):
        servers = [user.start(*each, until_said="Ready") for each in (["worker"], ["node", "--name", "a"])]
        user("apply", "-f", user.file({"kind": "Settings", "store": str(tmp_path / "store")}))
        (user.folder / "data.txt").write_text("sent\n")
        [job] = user.submit({"jobs": [{"command": RESUMES, "inputs": "data.txt", "outputs": "seen.txt"}]})
        [array] = user.submit({"jobs": [{"command": "echo $MULLIGAN_INDEX > n", "outputs": "n", "array": 2}]})
        user("wait", job, array, status=1)
        for server in reversed(servers):
            server.terminate()
            server.wait()

        user.env["PYTHONPATH"], seen = "", user.folder / job / "seen.txt"
        for command in (["worker"], ["node", "--name", "b"]):
            user.start(*command, until_said="Ready")
        user("fetch", job)
        assert seen.read_text() == "sent\n"
        user("retry", job)
        user("wait", job)
        user("fetch", job)
        assert {each.name: each.read_text() for each in seen.parent.iterdir()} == {"seen.txt": "sent\none\n"}
        follower = {
            "command": "cat 0/n 1/n | tr -d '\\n' | rev > $MULLIGAN_RESULT_FILE",
            "inputs": [{"from": array}],
        }
        assert user.json("run", "-f", user.file({"jobs": [follower]}))["jobs"][0]["result"] == 10
