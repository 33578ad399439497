"""Notes of outputs and cached work in the store, and what keeps them there."""

import os
import time
from pathlib import Path

import pytest

from mulligan.activities.store.expiry import Needed, expire
from mulligan.activities.store.handover import find_work, gather, keep_work, write_note
from mulligan.activities.store.input_files import list_inputs
from mulligan.activities.store.output_files import as_if_changed, left_behind, list_outputs, scan
from mulligan.activities.store.store import file_key
from mulligan.activities.store.transfer import send_outputs
from mulligan.engine.attempt.cache import CachedWork
from mulligan.engine.attempt.file_list import digest_of
from mulligan.engine.attempt.handover import HandoverError, Inputs, marks_of
from mulligan.engine.attempt.messages import AttemptId
from mulligan.engine.model import moment
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.producers import Producer
from support.files import make_files


async def kept(store, project, job, text, number=1):
    outputs = await send_outputs(
        store, project, list_inputs(make_files(project, {"out": text}), ["out"]).listed
    )
    write_note(store, AttemptId(job=job, submitted_at=moment(0), number=number), outputs)
    return outputs


async def gathered(store, *producers):
    return {
        each.path: each.digest for each in (await gather(store, Inputs(job="j", producers=producers))).files
    }


async def test_the_latest_attempt_counts_though_an_earlier_one_was_stored_after_it(store, project):
    await kept(store, project, "a", "tenth", number=10)
    await kept(store, project, "a", "ninth", number=9)
    assert await gathered(store, Producer(name="a", id="a")) == {"out": digest_of(b"tenth")}


async def test_an_index_without_a_note_is_an_error_unless_it_was_allowed_to_fail(store, project):
    await kept(store, project, "a.1", "one")
    array = Producer(name="a", id="a", indices="1,10")
    with pytest.raises(HandoverError, match=r"outputs of a\.10"):
        await gathered(store, array)
    assert list(await gathered(store, array.but(may_fail=True))) == ["1/out"]


async def test_what_an_open_job_takes_outlasts_any_age_and_nothing_else_does(store, project):
    for job in ("array.0", "unneeded"):
        await keep_work(store, job, CachedWork(job=job, outputs=await kept(store, project, job, job)))
    record = await kept(store, project, "by-record", "pinned")
    needs = (Producer(name="array", id="array", indices="0"), Producer(digest=record.digest))
    for path in Path(store.location).rglob("*"):
        os.utime(path, (1, 1))
    marks = marks_of(JobSpec(command="x", producers=needs), "")
    expire(store, Needed(set(), set(), set(marks)), time.time() - 1000)
    assert list(await gathered(store, *needs)) == ["0/out", "out"]
    files = {each.key for each in store.listing("files")}
    assert files == {file_key(digest_of(text)) for text in (b"array.0", b"pinned")}
    assert (len(list(store.listing("outputs"))), list(store.listing("cache"))) == (1, [])


async def test_cached_work_that_has_lost_a_file_is_not_found(store, project):
    await keep_work(
        store, "key", work := CachedWork(job="a", outputs=await kept(store, project, "a", "text"))
    )
    assert await find_work(store, "key") == work
    store.remove([file_key(digest_of(b"text"))])
    assert await find_work(store, "key") is None


@pytest.mark.parametrize(
    ("patterns", "names"),
    [(["data"], ("data/.zarray", "data/old")), (["*.py", "."], ("code.py",)), (["*"], ())],
)
def test_what_a_job_left_behind_is_what_it_would_have_handed_on_and_did_not_change(project, patterns, names):
    old = ("data/old", "data/redone", "data/gone", "data/.gitkeep", "data/.zarray", "code.py")
    make_files(project, dict.fromkeys(old, "a"))
    before = scan(project, patterns)
    make_files(project, {"data/redone": "anew", "data/new": "n"})
    (project / "data/gone").unlink()
    assert left_behind(before, list_outputs(project, patterns, before=before).listed, patterns) == names


def test_a_job_that_feeds_another_keeps_what_it_left_unchanged_but_not_its_whole_folder(project):
    make_files(project, {"data/old": "o", "code": "c"})
    (project / "data/link").symlink_to("old")
    before = as_if_changed(scan(project, patterns := ["data", "."]), project, patterns)
    listed, notes = list_outputs(project, patterns, before=before)
    assert ({each.path: each.target for each in listed.entries}, notes) == (
        {"data": None, "data/old": None, "data/link": "old"},
        [],
    )
