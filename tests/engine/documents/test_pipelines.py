"""What a submission makes of `from`, `cache` and the terms of a set."""

import pytest

from mulligan.client.internal.submit.signing import signed_submissions
from mulligan.engine.attempt.cache import fingerprint_of
from mulligan.engine.documents.pipelines import with_producers_checked
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import JobSpec
from support.specs import load

MAKER = "{name: a, command: x, outputs: [o]}"


def submitted(*jobs, terms=""):
    (bundle := load(f"{terms}\njobs: [{', '.join(jobs)}]")).note_broken_links()
    bundle.raise_errors()
    return signed_submissions("p", with_producers_checked(bundle.jobs, {}))


@pytest.mark.parametrize(
    ("maker", "taker", "suffix", "by_index"),
    [
        ("array: 3", "inputs: [{from: a}]", "", False),
        ("array: 3", "array: 3, inputs: {from: a}", ".*", True),
        ("array: '1,3,5'", "array: '1-5:2', inputs: [{from: a}]", ".*", True),
        ("array: 3", "array: 1-3, inputs: [{from: a}]", "", False),
        ("array: 3", "array: 3, inputs: [{from: a, all: true}]", "", False),
        ("array: 3", "array: 3, afterEach: a, inputs: [{from: a, all: true}]", "", False),
        ("array: 3, pack: 2", "array: 3, inputs: [{from: a}]", "", True),
    ],
)
def test_a_job_waits_for_all_whose_outputs_it_takes_and_no_more(maker, taker, suffix, by_index):
    first, second = submitted(f"{{name: a, command: x, outputs: o, {maker}}}", f"{{command: y, {taker}}}")
    [producer] = second.envelope.spec.producers
    assert (second.envelope.predecessors, producer.by_index) == ((first.id + suffix,), by_index)
    assert (producer.id, first.envelope.spec.feeds) == (first.id, True)


@pytest.mark.parametrize(
    ("job", "terms", "error"),
    [
        ("{command: y, inputs: [x, {form: a}]}", "", r"inputs\[1\].form: unknown field"),
        ("{command: y, inputs: [{into: d}]}", "", r"inputs\[0\]: write a path, or \{from"),
        ("{command: y, inputs: [{from: a, into: ../d}]}", "", "may lead out"),
        ("{command: y, inputs: [{from: a, into: /d}]}", "", "outside the job's folder"),
        ("{command: y, inputs: [{from: aa}]}", "", "inputs: no job named 'aa'.*Did you mean 'a'"),
        ("{name: b, command: y, outputs: o, inputs: [{from: b}]}", "", "in a cycle"),
        ("{name: b, command: y}, {command: z, inputs: [{from: b}]}", "", "b keeps no files"),
        (
            "{name: b, command: y, outputs: o, matrix: {r: [1, 2], s: [1, 2]}}, "
            "{command: z, inputs: {from: b}, matrix: {s: [1, 2], r: [1, 2]}}",
            "",
            "would differ in s",
        ),
        ("{command: y, cache: true, workingDir: /data}", "", "starts among its inputs"),
        ("{command: y, maxFailures: 2}", "", "write it beside `jobs:`"),
        ("{command: y}", "maxFailures: 0", "test.yaml:1: maxFailures"),
        ("{command: y, after: earlier-1}", "schedule: '@daily'", "cannot wait for earlier-1"),
        ("{command: y, clientId: c}", "schedule: '@daily'", "clientId: its set has a schedule"),
    ],
)
def test_a_mistake_is_named(job, terms, error):
    with pytest.raises(InputError, match=error):
        submitted(MAKER, job, terms=terms)


def fingerprint(job, before="command: load"):
    jobs = f"{{name: a, {before}}}", f"{{cache: true, after: a, {job}}}"
    return submitted(*jobs)[1].envelope.spec.fingerprint


def test_work_is_the_same_whatever_its_name_or_size_and_differs_with_all_that_decides_it():
    assert fingerprint("command: x") == fingerprint("command: x, name: n, resources: {memory: 9Gi}")
    others = [
        "command: y",
        *(f"command: x, {more}" for more in ("env: {A: 1}", "image: i", "init: i", "outputs: o")),
    ]
    found = {
        fingerprint("command: x"),
        *map(fingerprint, others),
        fingerprint("command: x", "command: other"),
    }
    assert len(found) == len(others) + 2

    def inheriting(*names):
        return fingerprint_of(JobSpec(command="x", env=dict.fromkeys(names, "1"), inherited=names), [], None)

    assert inheriting("TERM") == inheriting() not in map(inheriting, ("SEED", "WT_DECAY", "COLUMNS"))


def test_each_run_of_a_scheduled_set_links_its_own_jobs():
    [whole] = submitted(MAKER, "{name: b, command: y, inputs: [{from: a}]}", terms="schedule: '@daily'")
    run, run_id = whole.set_run, f"{whole.id}-2027-01-02T00:00:00Z"
    first, second = run.ids_in(run_id)
    assert (whole.envelope.spec.name, first.endswith("-2027-01-02T00:00:00Z")) == ("test", True)
    assert (run.envelope_in(run_id, 0).followers, run.envelope_in(run_id, 1).predecessors) == (
        (second,),
        (first,),
    )
