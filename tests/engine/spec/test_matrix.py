"""Sweeps, and the fields that name files."""

from itertools import product
from types import SimpleNamespace

import pytest

from mulligan.client import InputError, Job
from mulligan.engine.attempt.variables import command_of
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.matrix import combination, params_of
from support.specs import load


def test_each_index_has_one_combination_and_the_last_axis_changes_fastest():
    [(spec, _)] = load("jobs: [{command: x, matrix: {rate: [0.1, 1e-3], depth: [2, 3, 4], kind: wide}}]").jobs
    expected = list(product(["0.1", "1e-3"], "234", ["wide"]))
    assert [tuple(combination(spec.matrix, index).values()) for index in range(spec.array)] == expected
    assert JobSpec.model_validate_json(spec.model_dump_json()) == spec
    assert spec_of(Job("x", matrix={"rate": [0.1, "1e-3"], "depth": range(2, 5), "kind": ["wide"]})) == spec


def test_a_record_has_a_number_where_that_loses_nothing():
    written = ["2", "-0.5", "1.0", "1e-3", "007", "1.10", "nan", "1e999", "true", ""]
    params = [params_of({"a": written}, index)["a"] for index in range(len(written))]
    assert params == [2, -0.5, 1.0, 0.001, "007", "1.10", "nan", "1e999", "true", ""]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("matrix: {learning-rate: [1]}", "matrix.learning-rate: .* becomes a variable"),
        ("matrix: {a: [1]}, env: {a: b}", "matrix.a: .* becomes a variable"),
        ("matrix: {a: []}", "matrix.a"),
        ("matrix: {a: [[1, 2]]}", r"matrix.a\[0\]"),
        ("matrix: {a: [1, 2]}, array: 3", "array: `matrix` gives the array its size"),
        ("matrix: {" + ", ".join(f"a{each}: [1, 2]" for each in range(20)) + "}", "1,048,576 combinations"),
        ("inputs: [../data]", "may lead out of the job's folder"),
        ("outputs: [/etc/*]", "is outside the job's folder"),
        ("outputs: ['a**']", "stands for whole folders"),
        ("outputs: [a], image: a, workingDir: /app", "workingDir: the job starts among the files"),
        ("inputs: [.], workingDir: /srv", "workingDir: the job starts among its inputs"),
    ],
)
def test_a_job_that_could_not_work_is_refused(fields, said):
    with pytest.raises(InputError, match=said):
        load(f"jobs: [{{command: x, {fields}}}]")


@pytest.mark.parametrize(
    "store", ["relative", "gs://bucket", "s3://id:secret@bucket", "s3://", "s3://bucket/../a"]
)
def test_a_store_is_a_full_path_or_a_bucket_without_credentials(store):
    with pytest.raises(InputError, match="store: "):
        load(f"kind: Settings\nstore: '{store}'")


def test_a_word_of_a_list_takes_its_value_and_a_shells_text_is_left_to_the_shell():
    words = ("sh", "-c", "echo $rate", "$rate", "--rate=${rate}.npy", "$other")
    request = SimpleNamespace(spec=JobSpec(command=words, matrix={"rate": ["1", "; x"]}), index=1)
    assert command_of(request) == ("sh", "-c", "echo $rate", "; x", "--rate=; x.npy", "$other")
