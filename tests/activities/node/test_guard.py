"""What a node lets through to its runner, whatever requests reach it."""

import os
import shutil
from unittest.mock import AsyncMock

import pytest

from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import read_jobs_file
from mulligan.activities.node.guard import GuardedRunner
from mulligan.activities.node.options import NodeOptions, RefusalError, Secret, SecretRule
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.node.trust import Trust
from mulligan.engine.attempt.keys import PersonKey, nodes_key_of, secret_with_nodes
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.attempt.sealing import with_sealed_variables
from mulligan.engine.attempt.signature import sign
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.model import moment
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec, Runtime

KEY = b"0123456789abcdef"
ALICE, BOB = (PersonKey(name, name.encode().ljust(32), nodes_key_of(KEY)) for name in ("alice", "bob"))


def request_of(key, job="j", **fields):
    spec = JobSpec(command="x", **fields)
    spec = with_sealed_variables(spec, secret_with_nodes(key), bytes(24)) if key else spec
    return AttemptRequest(
        id=AttemptId(job=job, submitted_at=moment(0), number=1), pool="p", spec=spec, node="a", agent="", resources={},
        first_address="", start_window=1, config_version=0, node_lost_after=600,
        signature=key and sign(key, job, Envelope(pool="p", spec=spec)),
    )  # fmt: skip


class Node:
    """A cluster's node, since that needs no accounts."""

    def __init__(self, folder):
        self.people, self.dirs = folder / "people", NodeDirs(folder / "node", folder / "shared")
        self.people.touch(0o600)
        self.people.write_text(f"\ufeff# The lab\r\n{ALICE.person}  # her laptop\r\n\r\n {BOB.person}")
        self.options = NodeOptions(people_file=str(self.people))
        self.guard = GuardedRunner(
            AsyncMock(),
            NodeSetup(
                pool="p", spec=NodeSpec(name="a").but(runtime=Runtime.POD), address="", dirs=self.dirs, cgroup_parent=None,
                trust=Trust(KEY), options=lambda: self.options, inheritance=None,
            ),
        )  # fmt: skip

    async def refusal_of(self, request):
        try:
            await self.guard.admit(request)
        except RefusalError as refusal:
            return str(refusal)


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("intruder", [request_of(BOB), request_of(KEY), request_of(ALICE, outputs=["*"])])
async def test_taking_a_jobs_id_gets_neither_its_folders_nor_its_attempt(node, intruder):
    await node.guard.admit(request_of(ALICE))
    assert "another job under this id" in await node.refusal_of(intruder)
    outcome = await node.guard.outcome(intruder, node.dirs.attempt(intruder.id))
    assert outcome.ending is Ending.REFUSED
    # Nor on another node that has the same shared folder.
    shutil.rmtree(node.dirs.root)
    assert "another job under this id" in await node.refusal_of(intruder)


async def test_a_person_cannot_take_the_folder_of_a_job_from_before_there_were_people(node):
    node.dirs.checkpoint(request_of(KEY).id).mkdir(parents=True)
    assert "another job under this id" in await node.refusal_of(request_of(ALICE))
    assert not await node.refusal_of(request_of(KEY))


async def test_a_removed_persons_attempt_is_seen_to_its_end_and_no_other_starts(node):
    await node.guard.admit(running := request_of(ALICE))
    node.people.write_text(f"alice:removed\n{BOB.person}\n")
    await node.guard.check_known(running)
    assert "operator's list" in await node.refusal_of(running.but(id=running.id.but(number=2)))
    assert not await node.refusal_of(request_of(BOB, "k"))


async def test_a_key_runs_nothing_under_another_account_than_it_is_listed_for(node):
    node.options = node.options.but(allow_unsigned=True)
    assert "operator's list" in await node.refusal_of(request_of(PersonKey("alice", BOB.seed, BOB.nodes_key)))


async def test_a_list_that_others_can_change_is_not_used(node):
    node.people.chmod(0o664)
    with pytest.raises(OSError, match="other users can change"):
        await node.guard.admit(request_of(ALICE))


async def test_sealed_variables_open_only_in_the_job_that_was_signed_with_them(node):
    signed = request_of(KEY, env={"TOKEN": "t"})
    assert (await node.guard.admit(signed)).spec.env == {"TOKEN": "t"}
    node.options = node.options.but(allow_unsigned=True)
    stolen = {"env": signed.spec.env, "sealed": signed.spec.sealed}
    assert "cannot open" in await node.refusal_of(request_of(None, "k", **stolen))
    spec = JobSpec(command="env", **stolen)
    by_bob = request_of(BOB, "l").but(spec=spec, signature=sign(BOB, "l", Envelope(pool="p", spec=spec)))
    assert "cannot open" in await node.refusal_of(by_bob)


@pytest.mark.parametrize("store", ["s3://b/p", "s3://b/p/people/bob", "/srv/people/alice/../bob"])
async def test_a_persons_files_go_only_to_their_part_of_a_store(node, store):
    assert "people/alice" in await node.refusal_of(request_of(ALICE, store=store))
    assert not await node.refusal_of(request_of(ALICE, store="s3://b/p/people/alice"))


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (SecretRule(), "alice/etl alice/etl.daily alice/etl2 bob/etl operator/etl"),
        (SecretRule(people=["alice"]), "alice/etl alice/etl.daily alice/etl2"),
        (SecretRule(queues=["etl"]), "alice/etl alice/etl.daily bob/etl operator/etl"),
        (SecretRule(people=["alice"], queues=["etl"]), "alice/etl alice/etl.daily"),
    ],
)
async def test_a_secret_is_kept_to_its_people_and_queues(node, rule, allowed):
    node.options = node.options.but(secrets={"db": Secret(value="x")}, secret_rules={"db": rule})
    keys, let_in = {"alice": ALICE, "bob": BOB, "operator": KEY}, []
    for job in ("alice/etl", "alice/etl.daily", "alice/etl2", "bob/etl", "operator/etl"):
        who, queue = job.split("/")
        if not await node.refusal_of(request_of(keys[who], job, queue=queue, secrets={"A": "db"})):
            let_in.append(job)
    assert let_in == allowed.split()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_result_that_is_a_hard_link_to_a_private_file_is_not_read(tmp_path):
    (key := tmp_path / "key").touch(0o600)
    (out := tmp_path / "out").mkdir()
    (out / "result.json").hardlink_to(key)
    os.chown(out, 65534, 65534)
    with pytest.raises(OSError, match="private file"):
        read_jobs_file(out / "result.json", 100)


async def test_only_a_jobs_own_signer_can_give_it_other_inputs(node):
    def sent(key, digit, number):
        request = request_of(key, inputs=["."], inputs_digest=digit * 64, sent_from="/project")
        return request.but(id=request.id.but(number=number))

    await node.guard.admit(first := sent(ALICE, "1", 1))
    unsigned = first.but(spec=sent(ALICE, "2", 1).spec)
    assert "signed with its key" in await node.refusal_of(unsigned)
    assert (await node.guard.outcome(unsigned, node.dirs.attempt(first.id))).ending is Ending.REFUSED
    assert "another job under this id" in await node.refusal_of(sent(BOB, "2", 2))
    assert not await node.refusal_of(sent(ALICE, "2", 2))
