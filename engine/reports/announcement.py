"""Which ends a queue's webhook hears of, and what it is sent. The body is JSON that users read."""

import html
import re
from typing import Any, Literal

from mulligan.engine.job.record import ArrayRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment
from mulligan.engine.reports import job_text
from mulligan.engine.spec.config import Config
from mulligan.engine.words import printable, shortened

_MOST_MESSAGE_BYTES = 2_000
# Where a chat would begin a mention, or recognise a bare address.
_MENTION_OR_LINK = re.compile(r"[@#](?=\w)|:(?=//)|(?<=\w)\.(?=[^\W\d_]{2})")
_ZERO_WIDTH_SPACE = "\u200b"
_AS_PLAIN_TEXT = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


class Announcement(Model):
    """The end of a job, or of an array as a whole."""

    id: str
    name: str
    pool: str
    queue: str
    job_set_id: str
    state: State
    reason: str | None
    message: str
    ended_at: Moment
    attempts: int | None = None
    exit_code: int | None = None
    category: str | None = None
    size: int | None = None
    succeeded: int | None = None
    failed: int | None = None
    cancelled: int | None = None


class WebhookCall(Model):
    """The input of a webhook's workflow. It names the webhook, whose URL only a control worker has."""

    format: Literal[1] = 1
    webhook: str
    announcement: Announcement


def webhook_for(config: Config, queue: str, state: State) -> str | None:
    """Return the name of the webhook that hears of such an end."""
    webhook, notify_on = config.webhook_of(queue)
    return webhook if notify_on == "end" or (notify_on == "failure" and state is State.FAILED) else None


def announcement_of(pool: str, record: Record, ended_at: Moment) -> Announcement:
    common = Announcement(
        id=record.id,
        name=record.name,
        pool=pool,
        queue=record.queue,
        job_set_id=record.job_set_id,
        state=record.state,
        reason=record.reason,
        message=shortened(job_text.ending(record), _MOST_MESSAGE_BYTES),
        ended_at=ended_at,
    )
    if isinstance(record, ArrayRecord):
        return common.but(
            size=record.size, succeeded=record.succeeded, failed=record.failed, cancelled=record.cancelled
        )
    last = record.attempts[-1] if record.attempts else None
    return common.but(
        attempts=len(record.attempts),
        exit_code=last.exit_code if last else None,
        category=last.category if last else None,
    )


def body_of(announcement: Announcement, delivery_id: str) -> dict[str, Any]:
    kind = "Job" if announcement.size is None else "Array"
    verb = {State.SUCCEEDED: "succeeded", State.FAILED: "failed"}.get(announcement.state, "was cancelled")
    headline = f"{kind} {announcement.id} {verb}, in queue {announcement.queue} of pool {announcement.pool}."
    return {
        "text": f"{_inert(headline)}\n{_inert(announcement.message)}",
        **_AS_PLAIN_TEXT,
        "deliveryId": delivery_id,
        "job": announcement.model_dump(mode="json"),
    }


def _inert(text: str) -> str:
    """Defuse a text for Slack, which reads `<...>` as a mention or link, and links bare addresses too."""
    broken = _MENTION_OR_LINK.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", printable(text).replace("\n", " "))
    return html.escape(broken, quote=False)
