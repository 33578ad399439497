"""Only a job's submitter and the nodes can open its variables and its logs."""

import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.attempt.keys import PersonKey, nodes_key_of, secret_with, secret_with_nodes
from mulligan.engine.attempt.node_queries import LogChunk
from mulligan.engine.attempt.sealing import (
    opened_chunk,
    sealed_chunk,
    with_opened_variables,
    with_sealed_variables,
)
from mulligan.engine.spec.job import MOST_SPEC_BYTES, JobSpec
from support.specs import load

KEY, NONCE = b"0123456789abcdef", bytes(24)
ALICE, BOB = (
    PersonKey(name, bytes(range(start, start + 32)), nodes_key_of(KEY))
    for name, start in (("alice", 0), ("bob", 1))
)


def stored(spec):
    return JobSpec.model_validate_json(spec.model_dump_json())


@pytest.mark.parametrize(
    ("person", "sealed"),
    [
        (ALICE.person, "LXvqulH7bC6uCJ2I24KAtoS9XfObpnaDRqv0faUKXn2Gais"),
        (None, "r06JMzsr5e0SVVQ2ODsa8H_nzvqRmB-0W4Nkb3RamqPkfPs"),
    ],
)
def test_what_this_release_sealed_opens_in_every_later_one(person, sealed):
    spec = JobSpec(command="x", env={"A": "", "B": ""}, sealed="A" * 32 + sealed)
    assert with_opened_variables(spec, secret_with(person, KEY)).env == {"A": "2", "B": "é"}


@given(
    st.dictionaries(
        st.from_regex(r"[A-Zé]{1,3}", fullmatch=True),
        st.text(st.characters(codec="utf-8", min_codepoint=1)),
        min_size=1,
    )
)
def test_any_variables_come_back_exactly_and_only_to_a_node_that_has_their_signer(env):
    spec = JobSpec(command="x", env=env)
    sealed = stored(with_sealed_variables(spec, secret_with_nodes(ALICE), NONCE))
    assert sealed.env == dict.fromkeys(env, "")
    # Another language's JSON may put the names in another order.
    reordered = sealed.but(env=dict(reversed(sealed.env.items())))
    assert with_opened_variables(reordered, secret_with(ALICE.person, KEY)).env == env
    for other in (secret_with(BOB.person, KEY), secret_with(ALICE.person, KEY[::-1]), KEY, None):
        assert with_opened_variables(sealed, other) is None


def test_a_pods_variables_are_sealed_in_all_its_containers():
    [(spec, _)] = load("""
        jobs:
          - podSpec:
              initContainers: [{name: i, image: x, env: [{name: A, value: hidden-1}]}]
              containers: [{name: m, image: x, env: [{name: B, value: hidden-2}, {name: C, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]}]
    """).jobs
    sealed = with_sealed_variables(spec, KEY, NONCE)
    assert "hidden" in spec.model_dump_json() and "hidden" not in sealed.model_dump_json()
    assert with_opened_variables(stored(sealed), KEY).model_dump() == spec.model_dump()


def test_the_largest_job_is_still_a_job_once_sealed():
    noise = random.Random(0).choices(
        string.ascii_letters + string.digits + "!#$%&()*+,-./:;<=>?@[]^_{|}~", k=MOST_SPEC_BYTES - 100
    )
    spec = JobSpec(command="x", env={"A": "".join(noise)})
    assert with_opened_variables(stored(with_sealed_variables(spec, KEY, NONCE)), KEY).env == spec.env


def test_a_log_opens_only_for_whoever_asked():
    chunk = LogChunk(found=True, data=b"private \xff", switches=[3])
    sent = LogChunk.model_validate_json(
        sealed_chunk(chunk, secret_with(ALICE.person, KEY), NONCE).model_dump_json()
    )
    assert b"private" not in sent.data and opened_chunk(sent, secret_with_nodes(ALICE)) == chunk
    assert opened_chunk(sent, secret_with_nodes(BOB)) is opened_chunk(sent, None) is None
