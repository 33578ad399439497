"""Jobs that run in one folder may not keep the same file."""

import random
from fnmatch import fnmatchcase
from itertools import product

import pytest

from mulligan.engine.documents.shared_outputs import output_problems
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.output_patterns import exact_names, overlap, patterns_of
from mulligan.engine.spec.source import Origin

SWEEP = {"matrix": {"rate": ["1", "10"], "width": ["1", "11"], "fixed": ["x"]}}


def job(outputs, **fields):
    return JobSpec.model_validate({"command": "x", "workingDir": "/here", "outputs": outputs} | fields)


def problems(*specs):
    return [problem.message for _, problem in output_problems([(each, Origin()) for each in specs])]


@pytest.mark.parametrize(
    "pattern",
    [
        "model",
        "*.txt",
        "m-$rate",
        "$fixed",
        "$rate_$width",
        "$width-$rate*",
        "**/$rate-*$width",
        "*_${rate}_*_${width}_*",
    ],
)
def test_a_sweep_whose_jobs_could_keep_one_file_is_refused_with_a_pattern_that_is_not(pattern):
    [message] = problems(job(["log-$MULLIGAN_INDEX", pattern], **SWEEP))
    assert f"with {pattern} each" in message and "--input" in message
    assert problems(job(message.split("'")[-2], **SWEEP)) == []


@pytest.mark.parametrize(
    "spec",
    [
        job(["out/${rate}_$width/*.csv", "$MULLIGAN_JOB_ID.log"], **SWEEP),
        job("model", workingDir="own", **SWEEP),
        job("model", maxParallel=1, **SWEEP),
        job("model", array=1),
        job("part-$MULLIGAN_INDEX.*", array="5-100000:5"),
    ],
)
def test_jobs_that_keep_different_files_or_never_meet_are_let_through(spec):
    assert problems(spec) == []


def test_an_index_that_begins_another_is_noticed():
    assert (
        problems(job("part-$MULLIGAN_INDEX*", array=11))
        != problems(job("part-$MULLIGAN_INDEX*", array=10))
        == []
    )


def test_a_value_stands_for_itself_and_cannot_lead_outside():
    spec = job("$name/*.csv", matrix={"name": ["a[1]*", "/etc"]})
    assert patterns_of(spec, "id", 0) == ("a[[]1][*]/*.csv",)
    assert "'/etc/*.csv', which is outside" in problems(spec)[0]


def test_two_jobs_keep_one_file_only_if_one_follows_the_other():
    first, between = job("out", name="a"), job([], name="b", after="a")
    assert problems(first, between, job("./out/", name="c", after="b")) == []
    assert problems(first, job("out", name="c", workingDir="/there")) == []
    assert (
        "a runs in the same folder and keeps out too" in problems(first, between, job("./out/", name="c"))[0]
    )


def test_two_names_overlap_just_if_some_name_matches_both():
    chance, names = (
        random.Random(0),
        ["".join(each) for size in range(1, 7) for each in product("ab", repeat=size)],
    )
    for _ in range(300):
        one, other = ("".join(chance.choices(["a", "b", "*", "?", "[a]"], k=3)) for _ in range(2))
        shared = any(fnmatchcase(name, one) and fnmatchcase(name, other) for name in names)
        assert overlap(one, other) == shared, (one, other)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (".", "a/b", True),
        ("out", "out/*.csv", True),
        ("out/**", "*/a", True),
        ("out", "**/*.csv", True),
        ("a/b/c.*", "**/*.csv", True),
        ("model.pt", "**/*.csv", False),
        ("**/a", "**/b", False),
        ("*.csv", "out/*.csv", False),
    ],
)
def test_a_folder_overlaps_with_what_is_in_it(one, other, expected):
    assert overlap(one, other) == overlap(other, one) == expected


def test_a_name_is_exact_if_it_has_no_wildcard():
    assert exact_names(["./a/b", "*.csv", "a[[]1]", "x[12]", "x?", "."]) == ["a/b", "a[1]"]
