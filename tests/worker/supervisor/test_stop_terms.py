"""A job that has left terms for its stop, as a batch script does. The test stands in for the agent."""

import json
import shlex

import pytest

from mulligan.activities.node.files.attempt_dir import read_json, write_json
from mulligan.worker.supervisor.stop_terms import seconds_until_warning
from support.program import hog
from support.waiting import until

TRAPS = "trap 'echo $code >>noted' EXIT; trap 'code=143; exit' TERM"
LISTENER = "trap 'echo warned >>noted' URG; touch listening; while kill -0 $PPID; do sleep 0.05; done"
FOR_EVER = "touch begun; while :; do sleep 0.05; done"


def start(attempt, work, notice=0, tells_its_end=False, **launch):
    attempt.folder.stop_terms.parent.mkdir()
    epilog = ["sh", "-c", 'echo "$*" >epilog', "sh"]
    terms = json.dumps(
        {"listener": "PID", "notice": notice, "tells_its_end": tells_its_end, "epilog": epilog}
    )
    listen = f"bash -c {shlex.quote(LISTENER)} & until [ -e listening ]; do sleep 0.05; done"
    leave = f"{listen}; echo {shlex.quote(terms)} | sed s/PID/$!/ >terms; mv terms out/stop-terms.json"
    return attempt.start(("bash", "-c", f"{TRAPS}; {leave}; {work}"), **{"grace_period": 60} | launch)


def answer(attempt, is_last):
    until(lambda: (read_json(attempt.folder.coming_end) or {}).get("wants_verdict"))
    write_json(attempt.folder.verdict, {"is_last": is_last})


def written(attempt, name):
    return (attempt.path / name).read_text().split() if (attempt.path / name).exists() else []


@pytest.mark.parametrize("is_last", [True, False])
def test_after_an_oom_traps_run_only_in_the_last_attempt(attempt, is_last):
    """The shell waits for the test, so that nothing rests on who sees the kill first."""
    start(attempt, f"{shlex.join(hog(200))}; code=$?; until [ -e verdict.json ]; do sleep 0.05; done")
    answer(attempt, is_last)
    assert attempt.ending() == ("oom", 137)
    assert (written(attempt, "noted"), written(attempt, "epilog")) == (["137"] * is_last, ["oom", "137"])


def test_a_script_that_goes_on_after_an_oom_is_stopped(attempt):
    answer(start(attempt, f"{shlex.join(hog(200))}; {FOR_EVER}"), is_last=True)
    assert attempt.ending() == ("oom", 137) and written(attempt, "noted") == ["143"]


@pytest.mark.parametrize(("ending", "noted"), [("drained", ["warned", "143"]), ("cancelled", ["143"])])
def test_notice_comes_before_a_drain_and_not_before_a_cancellation(attempt, ending, noted):
    until((start(attempt, FOR_EVER, notice=2).path / "begun").exists)
    write_json(attempt.folder.stop, ending)
    assert attempt.ending()[0] == ending and written(attempt, "noted") == noted


@pytest.mark.parametrize(
    ("ending", "noted", "epilog"), [("drained", [], []), ("cancelled", ["143"], ["last"])]
)
def test_a_wrapper_never_hears_of_a_stop_that_is_not_its_last(attempt, ending, noted, epilog):
    until((start(attempt, FOR_EVER, notice=2, tells_its_end=True).path / "begun").exists)
    write_json(attempt.folder.stop, ending)
    assert attempt.ending()[0] == ending
    assert (written(attempt, "noted"), written(attempt, "epilog")) == (noted, [ending, "143", *epilog])


@pytest.mark.parametrize(("code", "is_last"), [(0, True), (3, True), (3, False)])
def test_a_wrappers_epilog_hears_whether_its_exit_is_the_last(attempt, code, is_last):
    start(attempt, f"exit {code}", tells_its_end=True)
    if code:
        answer(attempt, is_last)
    assert attempt.ending() == ("exited", code)
    assert written(attempt, "epilog") == ["exited", str(code), *["last"] * is_last]


def test_a_new_time_limit_takes_the_place_of_the_first(attempt):
    until((start(attempt, FOR_EVER, time_limit=3600).path / "begun").exists)
    write_json(attempt.folder.time_limit, [1, 0.1])
    assert attempt.ending()[0] == "timeout"


def test_terms_that_make_no_sense_are_ignored(attempt):
    attempt.folder.stop_terms.parent.mkdir()
    attempt.folder.stop_terms.write_text('{"listener": 1e999, "notice": [], "epilog": 3}')
    assert attempt.start("sleep 60", time_limit=0.2).ending() == ("timeout", 143)


def test_a_warning_leaves_time_to_set_a_handler():
    assert [seconds_until_warning(limit, 90) for limit in (600, 100, 20)] == [510, 30, 10]
