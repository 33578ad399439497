from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.learning.unsuccessful_jobs import MOST_BYTES, JobEnded
from mulligan.engine.model import json_bytes
from mulligan.engine.pool.snapshot import LearnedPiece


def noted(learned, job_set, jobs, *, has_succeeded=False, now=1):
    for job in jobs:
        ended = JobEnded(queue="q", job_set=job_set, has_succeeded=has_succeeded)
        learned.unsuccessful.record(f"job-{job}", ended, now)
    return learned.unsuccessful.of(None, job_set, ())


def test_the_last_of_many_failures_is_remembered_for_good_when_the_others_are_mended():
    noted(learned := LearnedState(), "s", range(3_000))
    assert noted(learned, "s", range(2_999), has_succeeded=True, now=1e9).jobs == ("job-2999",)


def test_a_flood_leaves_a_doubt_about_its_own_set_alone_and_that_outlasts_a_snapshot():
    noted(learned := LearnedState(), "small", [0])
    noted(learned, "flood", range(30_000), now=5)
    restored = LearnedState()
    for piece in learned.pieces():
        restored.merge(
            LearnedPiece.model_validate_json(LearnedPiece(learned=piece).model_dump_json()).learned
        )
    assert (
        json_bytes(restored.unsuccessful.sets)
        < restored.unsuccessful.size
        == learned.unsuccessful.size
        <= MOST_BYTES
    )
    assert noted(restored, "flood", range(30_000), has_succeeded=True).forgotten_since == 5
    assert (noted(restored, "small", []).jobs, noted(restored, "small", []).forgotten_since) == (
        ("job-0",),
        None,
    )
