import json
import re

import pytest

from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.job.state import State
from mulligan.engine.model import moment
from mulligan.engine.reports.announcement import announcement_of, body_of, webhook_for
from support.specs import config_of, load


def body_for(message, name="train"):
    record = JobRecord(
        id=name, name=name, queue="q", job_set_id="s", state=State.FAILED, reason="unschedulable", message=message,
        submitted_at=moment(0),
    )  # fmt: skip
    return body_of(announcement_of("p", record, moment(1)), "delivery")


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
