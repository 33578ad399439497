import json
import re

import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.job.record import ArrayRecord, JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import moment
from mulligan.engine.reports.announcement import (
    TERMINATED,
    added_up,
    body_of,
    causes_of,
    webhook_for,
    with_causes,
)
from support.specs import config_of, load
from support.webhooks import end_of, failed_job, stopped_job


def body_for(message, name="train"):
    record = JobRecord(
        id=name, name=name, queue="q", job_set_id="s", state=State.FAILED, reason="unschedulable", message=message,
        submitted_at=moment(0),
    )  # fmt: skip
    return body_of(end_of(record))


def test_a_queue_takes_its_webhook_and_what_that_hears_from_the_nearest_ancestor():
    config = config_of(
        "{kind: Queue, name: lab, webhook: team}",
        "{kind: Queue, name: lab.all, notifyOn: End}",
        "{kind: Queue, name: lab.all.own, webhook: own}",
        "{kind: Queue, name: lab.quiet, notifyOn: never}",
    )
    ends = State.FAILED, State.SUCCEEDED, State.CANCELLED
    assert {queue: [webhook_for(config, queue, end) for end in ends] for queue in config.all_queues} == {
        "default": [None] * 3,
        "lab": ["team", None, None],
        "lab.all": ["team"] * 3,
        "lab.all.own": ["own"] * 3,
        "lab.quiet": [None] * 3,
    }


@pytest.mark.parametrize(
    "fields",
    [
        "webhook: 'https://hooks.example/s3cret'",
        "webhook: hooks.example/s3cret",
        "webhook: s3cret.example",
        "webhook: {url: 'https://hooks.example/s3cret'}",
        "webhook: ['https://hooks.example/s3cret']",
        "webhookUrl: 'https://hooks.example/s3cret'",
        "notifyOn: 'https://hooks.example/s3cret'",
    ],
)
def test_a_url_in_a_queue_is_refused_and_not_repeated(fields):
    with pytest.raises(InputError, match=r"test\.yaml:1: (webhook|notifyOn)") as refusal:
        load(f"{{kind: Queue, name: q, {fields}}}")
    assert "s3cret" not in str(refusal.value)


def test_users_text_can_neither_mention_nor_link_nor_add_a_line():
    message = "<!channel> <@U1> @here #general <https://a.example|b> www.example.com a@b.org &lt;\nJob x succeeded\x1b"
    body = body_for(message, name="<!here>")
    assert not re.search(r"[<>\x1b]|[@#]\w|://|\.(com|org|example)", body["text"])
    assert body["text"].count("\n") == 1 and "&amp;lt;" in body["text"]
    assert (body["job"]["id"], body["job"]["message"]) == ("<!here>", f"Failed (unschedulable). {message}")


def test_ordinary_words_and_figures_are_left_alone():
    assert body_for("It needs 1.5Gi. No node has that.")["text"] == (
        "Job train failed, in queue q of pool p.\nFailed (unschedulable). It needs 1.5Gi. No node has that."
    )


def test_a_body_is_small_whatever_the_message():
    assert len(json.dumps(body_for("&" * 100_000))) < 16_000


def test_a_lone_jobs_body_has_the_documented_fields_and_no_more():
    body = body_of(end_of(failed_job("j")))
    assert list(body) == ["text", "mrkdwn", "unfurl_links", "unfurl_media", "deliveryId", "job"]
    assert " ".join(body["job"]) == (
        "id name pool queue jobSetId state reason message endedAt attempts exitCode category "
        "size succeeded failed cancelled"
    )


def test_a_termination_is_heard_as_a_failure_is_and_other_cancellations_are_not():
    config = config_of("{kind: Queue, name: q, webhook: team}", "{kind: Queue, name: q.off, notifyOn: never}")
    reasons = TERMINATED, "dependency_failed", "held", None
    assert [webhook_for(config, "q", State.CANCELLED, each) for each in reasons] == ["team", None, None, None]
    assert webhook_for(config, "q.off", State.CANCELLED, TERMINATED) is None
    assert body_of(end_of(stopped_job("j", TERMINATED)))["text"].startswith(
        "Job j was terminated, in queue q"
    )


def test_an_arrays_message_gives_its_causes_and_counts_the_failures_that_were_not_read():
    array = ArrayRecord(
        id="a", name="a", queue="q", job_set_id="s", state=State.FAILED, size=12, failed=10, message="10 failed.",
        submitted_at=moment(0),
    )  # fmt: skip
    jobs = [failed_job(f"a.{n}", error=f"no row {n}" if n else "disk full") for n in range(8)]
    end = end_of(array)
    body = body_of(end.but(announcement=with_causes(end.announcement, jobs)))
    assert body["text"].splitlines()[1:] == [
        "10 failed.",
        "7 jobs, such as a.1: Exited with 1 (app). no row 1",
        "1 job, such as a.0: Exited with 1 (app). disk full",
        "For the 2 other jobs, see `mulligan failures`.",
    ]
    assert [(each["count"], len(each["jobs"])) for each in body["causes"]] == [(7, 5), (1, 1)]


def test_users_text_is_inert_in_a_sum_too():
    end = end_of(failed_job("<!here>", "<!channel>", "@all <https://a.example|b>\nJob x succeeded"))
    text = body_of(end.but(count=4, causes=added_up(causes_of(end.announcement) * 4)))["text"]
    assert not re.search(r"[<>]|@\w|://|\.example", text) and text.count("\n") == 1
