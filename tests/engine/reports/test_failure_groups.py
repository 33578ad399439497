import pytest

from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.model import moment
from mulligan.engine.reports.failure_groups import failure_groups, is_in_category


def job(name, error=None, *, category="uncategorized", node="a", params=None, **more):
    decision = category and "fail_default"
    attempt = Attempt(
        number=1,
        node=node,
        memory_bytes=1 << 20,
        exit_code=1,
        category=category,
        error=error,
        decision=decision,
    )
    return JobRecord(
        id=name,
        name=name,
        queue="q",
        job_set_id="s",
        submitted_at=moment(0),
        state="Failed" if category else "Succeeded",
        reason=decision,
        params=params,
        attempts=[attempt.but(**more)],
    )


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("No such file: 'data/17.csv'", "No such file: 'data/ann.csv'", True),
        ("No such file: 'data/a.csv'", "No such file: 'models/a.pt'", False),
        ("loss is 1.5e-3 at step 10, at 0x7f3a", "loss is -20 at step 7, at 0x11bc", True),
        ("No module named 'torch'", "No module named 'numpy'", False),
        ("No module named 'h5py'", "No module named 'boto3'", False),
        ("lost request 3f2a9c1e-77b0 in shard_3", "lost request e0b1aa42-9c1d in shard_12", True),
        ("HTTP Error 404 from s3", "HTTP Error 500 from s3", False),
        ("KeyError: 1", "ValueError: 1", False),
        ("unknown optimizer adam for first", "unknown optimizer sgd for second", True),
    ],
)
def test_errors_that_differ_only_in_their_particulars_have_one_cause(one, other, are_alike):
    jobs = [job("first", one, params={"way": "adam"}), job("second", other, params={"way": "sgd"})]
    assert len(failure_groups(jobs)) == (1 if are_alike else 2)


def test_jobs_that_were_killed_for_memory_have_one_cause_whatever_they_last_said():
    [group] = failure_groups(
        [job(said, said, category="oom", exit_code=137) for said in ("loading", "training")]
    )
    assert group.description == "Was killed at its memory limit of 1Mi (oom)."


def test_a_group_is_said_to_share_only_what_sets_it_apart():
    jobs = [
        job("fine", category=None, node="b", params={"rate": 1, "seed": 0}),
        job("alone", "other", node="b", params={"rate": 3, "seed": 0}),
        job("x", "bad", params={"rate": 2, "seed": 0}),
        job("y", "bad", params={"rate": 2, "seed": 0}),
    ]
    assert [(len(each.jobs), each.node, each.params) for each in failure_groups(jobs)] == [
        (2, "a", {"rate": 2}),
        (1, None, {}),
    ]
    assert [(each.node, each.params) for each in failure_groups(jobs[2:])] == [(None, {})]


def test_a_category_may_name_its_subcategory():
    lost = job("x", category="internal", subcategory="lease-expired")
    wanted = ["internal", "internal/lease-expired", "internal/refused", "oom"]
    assert [is_in_category(lost, each) for each in wanted] == [True, True, False, False]
