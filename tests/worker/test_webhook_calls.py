import logging
import socket
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest
from temporalio.testing import ActivityEnvironment

from mulligan.activities.control.webhooks import WebhookActivities
from mulligan.activities.node.options import Secret
from mulligan.cli.args.webhook_flags import webhook_urls
from mulligan.engine.errors import InputError
from mulligan.worker import webhook_urls as posting
from support.specs import config_of
from support.webhooks import TOKEN, end_of, failed_job, webhook_receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with webhook_receiver() as started:
        yield started


def worker_with(**urls):
    secrets = {name: Secret(value=url) for name, url in urls.items()}
    return WebhookActivities(None, posting.endpoints(lambda: secrets))


async def call(worker, webhook):
    return await ActivityEnvironment().run(worker.send_message, webhook, end_of(failed_job("j")))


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
        reply = await call(worker, webhook)
    assert said in reply.problem and TOKEN not in reply.problem and receiver.heard("ok") == []
    assert said in caplog.text and TOKEN not in caplog.text and "127.0.0.1" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "wait", "is_rate_limited"),
    [
        ("429-after-60", 60, True),
        ("503-after-7", 7, False),
        ("429-after-x", None, True),
        ("400-after-7", None, False),
    ],
)
async def test_a_reply_has_the_wait_of_a_429_or_a_503(receiver, kind, wait, is_rate_limited):
    reply = await call(worker_with(team=receiver.url(kind)), "team")
    assert (reply.retry_after, reply.is_rate_limited, kind[:3] in reply.problem) == (
        wait,
        is_rate_limited,
        True,
    )


async def test_a_wait_may_be_a_date(receiver):
    date = quote(formatdate(time.time() + 1_000, usegmt=True))
    reply = await call(worker_with(team=receiver.url(f"503-after-{date}")), "team")
    assert 700 < reply.retry_after <= 1_000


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
