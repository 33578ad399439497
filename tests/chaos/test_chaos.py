"""A short run, and proof that the checker can fail."""

import asyncio
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from chaos.trial import SCRIPT, trial

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chaos")
    return asyncio.run(trial(folder, 1, jobs=40, faults=4, lease=8, loses_nodes=True, patience=150))


@pytest.fixture
def planted(evidence, tmp_path):
    return replace(evidence, ledgers=shutil.copytree(evidence.ledgers, tmp_path / "ledgers"))


def run_by_hand(evidence, job, attempt):
    node = evidence.histories[job].record.attempts[-1].node
    env = {"JOB_ID": job, "ATTEMPT": attempt, "RANK": 0, "REPLICAS": 1, "NODE": node}
    env = os.environ | {f"MULLIGAN_{name}": str(value) for name, value in env.items()}
    subprocess.run([SCRIPT, evidence.ledgers, "0", "0", "0"], env=env, check=True)


def broken(evidence):
    return {promise for promise, _ in evidence.broken_promises()}


def test_no_promise_is_broken(evidence):
    assert evidence.broken_promises() == []
    assert evidence.figures()["attempts"] > evidence.figures()["jobs"] > 40 and evidence.faults.total() >= 3


def test_the_checker_catches_a_double_run(planted):
    job = planted.acknowledged[0]
    run_by_hand(planted, job, len(planted.histories[job].record.attempts))
    assert broken(planted) == {"twice"}


def test_the_checker_catches_an_attempt_that_runs_beside_its_successor(planted):
    job = planted.acknowledged[0]
    (planted.ledgers / job / "99.0.mark").touch()
    run_by_hand(planted, job, 98)
    assert "overlap" in broken(planted)


def test_the_checker_catches_a_loss_and_a_leak(planted):
    assert broken(replace(planted, acknowledged=[*planted.acknowledged, "never-stored"])) == {"loss"}
    assert broken(replace(planted, leftovers=["a cpu"])) == {"leak"}
    shutil.rmtree(planted.ledgers / planted.acknowledged[0])
    assert broken(planted) == {"loss"}
