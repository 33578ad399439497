"""The pure parts of what teams use: `Job`, `after`, schedules, results, pages and the schema."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

from mulligan.cli.render.progress import Tally
from mulligan.cli.render.timeline import timeline
from mulligan.client import ArrayRecord, Attempt, InputError, Job, JobRecord
from mulligan.client.internal.submitter import prepare
from mulligan.engine.documents.json_schema import json_schema
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.events import Narrator
from mulligan.engine.job.node_messages import Outcome
from mulligan.engine.job.result import with_result
from mulligan.engine.pages import job as job_page
from mulligan.engine.pages.markdown import text
from mulligan.engine.simulation.failure_series import parse_mishap, rehearse
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.cron import parse_schedule
from mulligan.engine.spec.job import JobSpec
from support.specs import load

ROOT = Path(__file__).parents[3]
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def test_a_job_in_python_is_the_job_of_the_same_file():
    job = Job(
        [Path("/bin/x"), "007"],
        cpu=0.5,
        memory=1 << 30,
        resources={"seats": 2},
        time_limit=timedelta(hours=2),
        env={"A": "1"},
        fail_fast=True,
        priority=-1,
    )
    [(written, _)] = load(
        "jobs: [{command: [/bin/x, 007], resources: {cpu: 500m, memory: 1Gi, seats: 2}, timeLimit: 2h, env: {A: 1}, failFast: true, priority: -1}]"
    ).jobs
    assert spec_of(job) == written
    assert spec_of(Job("x", backoff={"initial_delay": 5, "maxDelay": "1m"})).backoff.max_delay == 60
    assert set(JobSpec.model_fields) - {"pod", "caller_dir"} | {"pod_spec"} <= set(vars(job))


@pytest.mark.parametrize(
    ("jobs", "said"),
    [
        (
            "[{name: a, after: [b]}, {name: b, after: c}, {name: c, after: [a]}]",
            "cycle: a after b after c after a",
        ),
        ("[{name: a, after: [a]}]", "cycle: a after a"),
        ("[{name: train}, {name: b, after: [trian]}]", "Did you mean 'train'"),
        ("[{name: a, schedule: '@daily'}, {name: b, after: [a]}]", "never ends"),
        ("[{name: a, schedule: '@daily'}, {name: a, schedule: '@hourly'}]", "two schedules"),
        ("[{name: a, schedule: 'CRON_TZ=Mars/Olympus @daily'}]", "unknown time zone"),
        ("[" + "{name: a}, " * 1001 + "{name: b, after: [a]}]", "over 1000 jobs"),
    ],
    ids=lambda each: each[:30],
)
def test_jobs_that_could_never_run_as_written_are_refused(jobs, said):
    with pytest.raises(InputError, match=f"^test.yaml:1: .*{said}"):
        prepare("p", load("jobs: " + jobs.replace("{", "{command: x, ")).jobs)


def test_a_schedule_with_a_day_and_a_weekday_runs_on_either_as_in_cron():
    zone, [by_day, by_weekday], _ = parse_schedule("CRON_TZ=Asia/Tokyo */20 3 1 jan-feb sun,7")
    assert (zone, by_day[:4]) == ("Asia/Tokyo", ([0, 20, 40], [3], [1], [1, 2]))
    assert (len(by_day.weekdays), len(by_weekday.days), by_weekday.weekdays) == (7, 31, [0])


@pytest.mark.parametrize(
    ("content", "result"),
    [(b"", None), (b'\xef\xbb\xbf{"\xc3\xa9": [1.5, null]}\r\n', {"é": [1.5, None]}), (b"0", 0)],
)
def test_a_result_is_any_json(content, result):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.result) == (True, result)


@pytest.mark.parametrize(
    "content",
    [b"done", b"NaN", b"1e999", b"\xff", b"1 2", b'"\\ud800"', b"[" * 60 + b"]" * 60, b" " * 65536 + b"1"],
    ids=lambda each: each[:8],
)
def test_a_result_that_could_not_be_stored_fails_the_attempt(content):
    outcome = with_result(Outcome(ending="exited", exit_code=0), content)
    assert (outcome.succeeded, outcome.failure.category, outcome.result) == (False, "invalid-result", None)


def test_events_say_whether_a_failure_will_be_retried_however_seldom_we_look():
    mishaps = [parse_mishap("oom"), parse_mishap("exit:3")]
    records = [rehearse(JobSpec(command="x"), Config(), [], mishaps[:length]) for length in (1, 1, 2)]
    for seen in (records, records[-1:]):
        narrator = Narrator()
        assert [(event.kind, event.will_retry) for record in seen for event in narrator.read(record)] == [
            ("started", False), ("failed", True), ("started", False), ("failed", False), ("ended", False)
        ]  # fmt: skip


@given(st.text(st.sampled_from("`*_[]()<>&#!\\|~ a:/.@é\n"), min_size=1, max_size=40))
def test_users_text_stays_text_in_markdown(users):
    [paragraph] = (
        each for each in MarkdownIt("commonmark").parse(f"Job {text(users)} ran") if each.type == "inline"
    )
    assert {each.type for each in paragraph.children} <= {"text", "code_inline"}
    if "```" not in users:
        assert (
            "".join(each.content for each in paragraph.children).replace(" ", "")
            == f"Job{''.join(users.split())}ran"
        )


def test_a_summary_fits_in_what_temporal_allows():
    spec = JobSpec(name="`` " * 66, queue="é`" * 66, command="x", array=10**6, replicas=256)
    assert len(job_page.summary(Envelope(spec=spec)).encode()) <= 380


def test_the_timeline_shows_waits_delays_and_runs_to_scale():
    def attempt(number, start, end, **fields):
        return Attempt(
            number=number,
            node="a",
            memory_bytes=1,
            started_at=NOON + timedelta(seconds=start),
            finished_at=NOON + timedelta(seconds=end),
            **fields,
        )

    attempts = attempt(1, 10, 30, category="oom", delay_seconds=40), attempt(2, 80, 100)
    record = JobRecord(
        id="j", name="j", queue="q", job_set_id="s", state="Succeeded", submitted_at=NOON, attempts=attempts
    )
    assert timeline(record)[:2] == [
        "  1 |" + "·" * 5 + "█" * 10 + " " * 35 + "| oom",
        "  2 |" + " " * 15 + "░" * 20 + "·" * 5 + "█" * 10 + "| succeeded",
    ]


def test_progress_counts_an_array_as_its_jobs():
    shown, common = [], {"name": "j", "queue": "q", "job_set_id": "s", "submitted_at": NOON}
    tally = Tally(2, lambda *state: shown.append(state))
    tally.see(ArrayRecord(id="a", size=10, succeeded=2, **common))
    tally.see(JobRecord(id="j", state="Failed", **common))
    tally.see(ArrayRecord(id="a", size=10, succeeded=7, **common))
    assert shown == [(2, 11, ""), (3, 11, ", 1 failed"), (8, 11, ", 1 failed")]


def test_the_schema_takes_the_manuals_documents_and_refuses_mistakes():
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    validator = jsonschema.Draft202012Validator(schema)
    texts = [path.read_text() for path in (ROOT / "examples").rglob("*.yaml")]
    for page in (ROOT / "docs").glob("*.md"):
        texts += re.findall(r"```yaml\n((?:kind|jobs|queue):.*?)```", page.read_text(), re.S)
    texts.append("{kind: retrypolicy, name: 7, rules: [{action: RETRY, onCategory: oom, backoff: null}]}")
    texts.append("jobs: [{command: [sleep, 1], env: {A: true}, after: a}, {podSpec: {containers: []}}]")
    for document in (each for written in texts for each in YAML(typ="safe", pure=True).load_all(written)):
        validator.validate(document)
    for wrong in (
        "jobs: [{comand: x}]",
        "{kind: Queu, name: a}",
        "{kind: Queue}",
        "jobs: [{timeLimit: soon}]",
        "{kind: RetryPolicy, name: a, defaultAction: Again}",
    ):
        assert not validator.is_valid(YAML(typ="safe").load(wrong))
