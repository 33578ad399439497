import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.client import InputError, Job
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.spec.index_ranges import parse_array
from support.specs import load

RANGES = st.builds(
    lambda first, length, step: range(first, first + length, step),
    st.integers(0, 60),
    st.integers(1, 30),
    st.integers(1, 5),
)


@given(st.lists(RANGES, min_size=1, max_size=5))
def test_ranges_in_any_order_hold_each_of_their_indices_once(ranges):
    indices = parse_array(",".join(f"{each.start}-{each.stop - 1}:{each.step}" for each in ranges)).indices
    expected = sorted(set().union(*ranges))
    assert list(indices) == [indices[each] for each in range(len(indices))] == expected
    assert list(parse_array(str(indices)).indices) == expected
    assert list(indices.from_position(len(expected) // 2)) == expected[len(expected) // 2 :]
    for index in range(95):
        assert indices.position_of(index) == (expected.index(index) if index in expected else None)


@pytest.mark.parametrize(
    ("written", "indices", "at_once"),
    [("3", [0, 1, 2], None), ("3-3", [3], None), ("1-7:3%2", [1, 4, 7], 2), ("[5, 2]", [2, 5], None), ("9, 4", [4, 9], None)],
)  # fmt: skip
def test_a_file_takes_a_size_or_ranges(written, indices, at_once):
    [(spec, _)] = load(f"jobs:\n- command: x\n  array: {written}").jobs
    assert (list(spec.index_ranges), spec.array, spec.max_parallel) == (indices, len(indices), at_once)
    assert type(spec).model_validate_json(spec.model_dump_json()) == spec


def test_ranges_from_zero_are_stored_as_a_size_so_that_any_node_takes_them():
    assert spec_of(Job("x", array="0-4")) == spec_of(Job("x", array=range(5))) == spec_of(Job("x", array=5))


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("5-1", "holds no index"),
        ("1-5:0", "holds no index"),
        ("1,000", "without one"),
        ("1-5%x", "After %"),
        ("0-9999999", "an array holds"),
        ("10000000-10000001", "highest index"),
        ("1,,2", "Write a number of jobs"),
    ],
)
def test_wrong_ranges_are_refused(written, cause):
    with pytest.raises(InputError, match=f"array: .*{cause}"):
        Job("x", array=written)
