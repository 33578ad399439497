"""The tutorial for a cluster, and the recipe for SSH, as their pages have them."""

import os
import re
from pathlib import Path

import pytest

from support.entering import is_entered_from_the_login_node
from support.pages import script_of
from support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make accounts and machines"),
    pytest.mark.timeout(600),
]


def test_the_tutorial_runs_a_pipeline_through_pilots_and_leaves_none(alice):
    tutorial = (DOCS / "cluster.md").read_text().partition("## Groups of pilots")[0]
    said = alice("".join(script_of(tutorial)))
    assert len(alice.read("words/summary.txt").splitlines()) == 8
    assert (
        "It grew in place from 64Mi" in said and "CPU CHARGED" in said and re.search("^worker$", said, re.M)
    )
    assert {state for _, state, *_ in alice.pilots()} <= {"CANCELLED", "COMPLETED"}
    # Slurm takes a moment to see that the stack's own job has ended.
    until(alice.queue, lambda jobs: not jobs)


def test_hosts_over_ssh_come_and_go_and_one_that_is_down_is_passed_over(alice):
    path = alice("echo $PATH").strip()
    alice.worker("root", "mkdir -p /run/sshd")
    alice("""ssh-keygen -q -N '' -f id; ssh-keygen -q -N '' -f host; chmod 755 .""")
    alice.write(
        "sshd",
        f"HostKey {alice.path}/host\nAuthorizedKeysFile {alice.path}/id.pub\nStrictModes no\nPort 2222\nSetEnv PATH={path}\n",
    )
    options = f"IdentityFile {alice.path}/id\nStrictHostKeyChecking no\nLogLevel error\nUserKnownHostsFile /dev/null"
    alice.write(
        "ssh",
        f"Host ada\nHostName worker\nPort 2223\nHost grace\nHostName worker\nPort 2222\nHost *\n{options}\n",
    )
    alice.head("alice", f"mkdir -p .ssh; cp {alice.path}/ssh .ssh/config")
    sshd = alice.worker.start("alice", f"exec /usr/sbin/sshd -D -e -f {alice.path}/sshd", "listening")
    try:
        alice.write(
            "hosts.yaml", re.search(r"# hosts.yaml\n(.*?)```", (DOCS / "fleet.md").read_text(), re.S)[1]
        )
        alice("mulligan up --detach -f hosts.yaml")
        job = alice.submit("hostname >>starts; [ $MULLIGAN_ATTEMPT != 1 ] || exec sleep 987")
        until(
            lambda: alice(f"mulligan why {job}; mulligan nodes"),
            lambda said: "Connection refused" in said,
            30,
        )
        assert until(lambda: alice.read("starts")) == "worker\n"
        [group] = alice.json("nodes")["groups"]
        assert [(each["host"], each["state"]) for each in group["pilots"]] == [("grace", "Running")]
        # The node has only its own name for itself.
        alice.head("alice", r"printf 'Host worker\nPort 2222\nRequestTTY force\n' >>.ssh/config")
        is_entered_from_the_login_node(alice, job, "ssh")
        alice("mulligan down")
        assert (
            alice.worker("alice", "pgrep -u alice -f 'node --[p]ilot -$|^sleep 987'", status=None).stdout
            == ""
        )
        assert alice.worker("alice", "ls .local/share/mulligan/nodes/default").stdout == ""
    finally:
        sshd.terminate()
