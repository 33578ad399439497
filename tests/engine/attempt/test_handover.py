"""How several jobs' outputs and the sent files become one folder."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.engine.attempt.file_list import FileEntry, FileList, digest_of
from mulligan.engine.attempt.handover import HandoverError, Inputs
from mulligan.engine.attempt.merging import HandedFiles, merged, to_hand_on
from mulligan.engine.spec.producers import Producer

A, B, AFTER_A = Producer(name="a"), Producer(name="b"), Producer(name="b", ran_after=(0,))


def listed(files, removed=()):
    """A text is a file's content, and None makes a folder."""
    entries = (FileEntry(path=path, digest=text and digest_of(text.encode())) for path, text in files.items())
    return FileList(entries=tuple(entries), removed=removed)


def merge(sent, *outputs):
    parts = [HandedFiles(position, "", listed(files)) for position, (_, files) in enumerate(outputs)]
    return set(merged(listed(sent), [producer for producer, _ in outputs], parts).entries)


@pytest.mark.parametrize(
    ("sent", "outputs", "expected"),
    [
        ({"x": "stale", "code": "c"}, [(A, {"x": "new"})], {"x": "new", "code": "c"}),
        (
            {"d": None, "d/old": "o"},
            [(A, {"d": None, "d/new": "n"})],
            {"d": None, "d/old": "o", "d/new": "n"},
        ),
        ({"d": None, "d/old": "o"}, [(A, {"d": "a file"})], {"d": "a file"}),
        ({}, [(A, {"x": "same"}), (B, {"x": "same"})], {"x": "same"}),
        ({}, [(A, {"x": "first"}), (AFTER_A, {"x": "second"})], {"x": "second"}),
    ],
)
def test_the_folder_is_as_if_the_jobs_had_run_in_it_in_turn(sent, outputs, expected):
    assert merge(sent, *outputs) == set(listed(expected).entries)


@pytest.mark.parametrize("sent", [{}, {"x": "one"}])
@pytest.mark.parametrize("other", [{"x": "two"}, {"x": None}])
def test_two_jobs_that_ran_side_by_side_cannot_give_one_name_different_things(sent, other):
    with pytest.raises(HandoverError, match="a and b differ on x"):
        merge(sent, (A, {"x": "one"}), (B, other))


def test_a_sent_file_that_the_producer_removed_is_gone():
    part = HandedFiles(0, "", listed({"x.gz": "packed"}, removed=("x",)))
    assert [each.path for each in merged(listed({"x": "plain"}), [A], [part]).entries] == ["x.gz"]


def test_outputs_over_the_limit_together_are_refused():
    large = FileList(entries=(FileEntry(path="x", digest="0" * 64, size=11 << 30),))
    with pytest.raises(HandoverError, match="over the limit"):
        merged(listed({}), [A], [HandedFiles(0, str(index), large) for index in range(2)])


def test_an_arrays_outputs_arrive_by_index_and_in_a_schedule_from_the_same_run():
    inputs = Inputs(job="next-abc-2027-01-02T04:00:00Z.5", index=5, working_dir="sub")
    array, run = Producer(name="a", id="a-abc-*", indices="2,5", into="in"), "a-abc-2027-01-02T04:00:00Z"
    assert dict(inputs.jobs_of(array)) == {f"{run}.2": "sub/in/2", f"{run}.5": "sub/in/5"}
    assert dict(inputs.jobs_of(array.but(by_index=True))) == {f"{run}.5": "sub/in"}


@pytest.mark.parametrize("pattern", ["d", "d/*", "./d/n*", "*/*e", "**/n*"])
def test_a_sent_file_that_may_be_an_old_output_is_refused_unless_it_was_named(pattern):
    handed = to_hand_on(listed({"d": None, "d/new": "n"}), {}, listed({}), "", [pattern, "*"])
    sent = listed({"d": None, "d/new": "old", "d/nine": "o", "data": "x", "d/.gitkeep": "c"})
    with pytest.raises(HandoverError, match=r"^d/nine came from your folder"):
        merged(sent, [A], [HandedFiles(0, "", handed)], ["."])
    assert len(merged(sent, [A], [HandedFiles(0, "", handed)], [".", "./d"]).files) == 4


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_steps_side_by_side_a_change_or_a_removal_wins_over_a_file_that_was_only_passed_on(order):
    had = listed({"d": None, "d/bad": "b", "d/good": "old"})
    cleaned = listed({"d": None, "d/good": "new"}, removed=("d/bad",))
    handed = [
        to_hand_on(each, {"d", "d/bad", "d/good"}, had, "", ["d"])
        for each in (cleaned, listed({"d": None, "d/extra": "e"}))
    ]
    parts = [HandedFiles(position, "", each) for position, each in enumerate(handed[::order])]
    expected = listed({"d": None, "d/good": "new", "d/extra": "e"})
    assert set(merged(listed({}), [A, B], parts).entries) == set(expected.entries)


def test_a_job_hands_on_the_matching_inputs_that_it_left_and_not_those_that_it_removed():
    inputs = listed(
        {"w": None, "w/d": None, "w/d/left": "l", "w/d/bad": "b", "w/d/edited": "old", "w/code": "c"}
    )
    changed = listed({"d": None, "d/edited": "new"}, removed=("d/bad",))
    handed = to_hand_on(changed, {"d", "d/left", "d/bad", "d/edited"}, inputs, "w", ["d/*"])
    assert set(handed.entries) == set(listed({"d": None, "d/left": "l", "d/edited": "new"}).entries)
    assert (handed.removed, handed.unchanged) == (("d/bad",), ("d", "d/left"))


def step(lists, change):
    """Returns what a job hands on that is given these lists, and then writes files in `d`, or with None removes them."""
    producers = [Producer(name=str(each)) for each in range(len(lists))]
    inputs = merged(listed({}), producers, [HandedFiles(at, "", each) for at, each in enumerate(lists)])
    had = {each.path for each in inputs.entries}
    written = {"d": None} | {name: text for name, text in change.items() if text}
    removed = tuple(name for name, text in change.items() if not text and name in had)
    return to_hand_on(listed(written, removed), had, inputs, "", ["d"])


def branch(side):
    names = st.sampled_from([f"d/{side}{each}" for each in "abc"])
    return st.lists(st.dictionaries(names, st.booleans()), min_size=1, max_size=3)


@settings(max_examples=200)
@given(st.one_of(branch("l"), branch("r")), branch("l"), branch("r"), st.sampled_from([1, -1]))
def test_two_branches_that_touch_different_files_join_as_if_they_had_run_in_turn(trunk, left, right, order):
    state, versions = {f"d/{side}{name}": "first" for side in "lr" for name in "ab"}, map(str, count())

    def run(handed, changes):
        for writes in changes:
            state.update(
                change := {name: next(versions) if is_kept else None for name, is_kept in writes.items()}
            )
            handed = step([handed], change)
        return handed

    fork = run(step([], state), trunk)
    joined = step([run(fork, left), run(fork, right)][::order], {})
    assert set(joined.files) == set(listed({"d": None} | state).files)


@pytest.mark.parametrize("order", [1, -1])
def test_a_removal_and_an_edit_of_one_file_side_by_side_are_refused(order):
    first = step([], {"d/a": "0"})
    with pytest.raises(HandoverError, match="differ on d/a"):
        step([step([first], {"d/a": None}), step([first], {"d/a": "1"})][::order], {})


def test_files_that_were_left_behind_may_be_sent_instead_unless_their_list_is_cut():
    def merge_with_sent(number):
        names = tuple(map(str, range(number)))
        part = HandedFiles(0, "", FileList(entries=(), left_behind=names))
        return merged(listed(dict.fromkeys(names, "old")), [A], [part])

    assert len(merge_with_sent(999).files) == 999
    with pytest.raises(HandoverError, match="lack 1,000 files or more"):
        merge_with_sent(1000)
