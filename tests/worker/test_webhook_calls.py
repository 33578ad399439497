import asyncio
import logging
import socket

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from mulligan.activities.control.webhooks import TRIES_AT_ONCE, WebhookActivities
from mulligan.activities.node.options import Secret
from mulligan.cli.args.webhook_flags import webhook_urls
from mulligan.engine.errors import InputError
from mulligan.engine.job.record import JobRecord
from mulligan.engine.model import moment
from mulligan.engine.reports.announcement import WebhookCall, announcement_of
from mulligan.worker import webhook_urls as posting
from support.specs import config_of
from support.waiting import until
from support.webhooks import TOKEN, webhook_receiver

RECORD = JobRecord(id="j", name="j", queue="q", job_set_id="s", state="Cancelled", submitted_at=moment(0))


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with webhook_receiver() as started:
        yield started


def worker_with(**urls):
    secrets = {name: Secret(value=url) for name, url in urls.items()}
    return WebhookActivities(None, posting.endpoints(lambda: secrets))


async def call(worker, webhook):
    made = WebhookCall(webhook=webhook, announcement=announcement_of("p", RECORD, moment(1)))
    await ActivityEnvironment().run(worker.call_webhook, made)


@pytest.mark.parametrize(
    ("webhook", "said"),
    [
        ("flaky", "answered 500"),
        ("moved", "redirect is not followed"),
        ("dead", "ConnectError"),
        ("garbled", "InvalidURL"),
        ("hangs", "no answer"),
        ("unknown", "--webhook unknown=file:PATH"),
    ],
)
async def test_a_failed_call_says_why_without_its_url(receiver, caplog, monkeypatch, webhook, said):
    caplog.set_level(logging.INFO)
    if webhook == "hangs":
        monkeypatch.setattr(posting, "_ANSWER_SECONDS", 0.1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        worker = worker_with(
            **{each: receiver.url(each) for each in ("flaky", "moved", "hangs")},
            dead=f"http://127.0.0.1:{deaf.getsockname()[1]}/{TOKEN}",
            garbled=f"http://127.0.0.1:{TOKEN}/",
        )
        with pytest.raises(ApplicationError, match=said) as failure:
            await call(worker, webhook)
    assert (failure.value.non_retryable, failure.value.__context__, receiver.heard("ok")) == (False, None, [])
    assert said in caplog.text and TOKEN not in caplog.text and "127.0.0.1" not in caplog.text


async def test_an_endpoint_that_hangs_takes_only_its_share_of_the_worker(receiver):
    worker = worker_with(hangs=receiver.url("hangs"), ok=receiver.url("ok"))
    hanging = asyncio.gather(*(call(worker, "hangs") for _ in range(TRIES_AT_ONCE)), return_exceptions=True)
    await asyncio.to_thread(until, lambda: len(receiver.heard("hangs")) == TRIES_AT_ONCE)
    with pytest.raises(ApplicationError, match="other calls"):
        await call(worker, "hangs")
    await call(worker, "ok")
    assert len(receiver.heard("ok")) == 1
    receiver.closing.set()
    await hanging


def test_a_worker_says_once_which_urls_it_lacks_and_keeps_the_newest_configuration(caplog):
    worker = worker_with(given="any")
    config = config_of("{kind: Queue, name: a, webhook: given}", "{kind: Queue, name: b, webhook: lacking}")
    for each in (config, config, config.but(version=0, queues={})):
        worker.learn(each)
    assert [(each.levelname, "webhook lacking" in each.message) for each in caplog.records] == [
        ("ERROR", True)
    ]
    assert worker.config == config


@pytest.mark.parametrize(
    "flag",
    [
        "{url}",
        "{url}?a=b",
        "team={url}",
        "team=env:{url}",
        "team=file:{url}",
        "team=env:BARE",
        "team=env:UNSET",
    ],
)
def test_a_wrong_flag_is_refused_and_not_repeated(monkeypatch, flag):
    monkeypatch.setenv("BARE", f"hooks.example/{TOKEN}")
    with pytest.raises(InputError, match="--webhook") as refusal:
        webhook_urls([flag.format(url=f"https://hooks.example/{TOKEN}")])
    assert TOKEN not in str(refusal.value)
