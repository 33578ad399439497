"""Which ends a queue's webhook hears of, and what it is sent. The body is JSON that users read."""

import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from mulligan.engine.job.record import ArrayRecord, JobRecord, Record
from mulligan.engine.job.state import State
from mulligan.engine.model import Model, Moment
from mulligan.engine.reports import job_text
from mulligan.engine.reports.failure_groups import cause_of, describe_failure
from mulligan.engine.spec.config import Config
from mulligan.engine.words import count, printable, shortened

# The reason that a webhook is given for a job whose workflow was ended from outside.
TERMINATED = "terminated"
_MOST_MESSAGE_BYTES, _MOST_DESCRIPTION_BYTES = 2_000, 400
_MOST_CAUSES_IN_TEXT, _MOST_CAUSES_OF_ARRAY, _MOST_EXAMPLES = 8, 20, 5
# Where a chat would begin a mention, or recognise a bare address.
_MENTION_OR_LINK = re.compile(r"[@#](?=\w)|:(?=//)|(?<=\w)\.(?=[^\W\d_]{2})")
_ZERO_WIDTH_SPACE = "\u200b"
_AS_PLAIN_TEXT = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


class CauseCount(Model):
    """Jobs that ended alike. The description is of the first."""

    key: str
    count: int = 1
    description: str
    category: str | None = None
    exit_code: int | None = None
    jobs: tuple[str, ...]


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
    # A failed job's one cause, or those of an array's failed jobs. It is no part of `job` in the body.
    causes: tuple[CauseCount, ...] = ()

    @property
    def is_array(self) -> bool:
        return self.size is not None


class WebhookMessage(Model):
    """One call's content: an end, or a sum of a set's ends, of which the announcement is the first."""

    delivery_id: str
    announcement: Announcement
    count: int = 1
    causes: tuple[CauseCount, ...] = ()

    @property
    def subject(self) -> str:
        end = self.announcement
        return end.id if self.count == 1 else f"{self.count} jobs of set {end.job_set_id}"


class WebhookCall(Model):
    """The input of a webhook's workflow. It names the webhook, whose URL only a control worker has."""

    format: Literal[1] = 1
    webhook: str
    announcement: Announcement


def webhook_for(config: Config, queue: str, state: State, reason: str | None = None) -> str | None:
    """Return the name of the webhook that hears of such an end."""
    webhook, notify_on = config.webhook_of(queue)
    is_failure = state is State.FAILED or reason == TERMINATED
    return webhook if notify_on == "end" or (notify_on == "failure" and is_failure) else None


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
        causes=(_cause_of_failed(record),) if record.state is State.FAILED else (),
    )


def with_causes(array: Announcement, failed: Sequence[JobRecord]) -> Announcement:
    """Add the commonest causes of an array's failures, each with a few of its jobs."""
    causes = added_up(map(_cause_of_failed, failed))[:_MOST_CAUSES_OF_ARRAY]
    return array.but(causes=tuple(each.but(jobs=each.jobs[:_MOST_EXAMPLES]) for each in causes))


def causes_of(job: Announcement) -> tuple[CauseCount, ...]:
    """Return a job's cause. One that did not fail goes by its reason, as does a stored one with no cause."""
    if job.causes:
        return job.causes
    if job.state is State.SUCCEEDED:
        return (CauseCount(key="", description="Succeeded.", jobs=(job.id,)),)
    has_failed = job.state is State.FAILED
    category, exit_code = (job.category, job.exit_code) if has_failed else (None, None)
    cause = CauseCount(
        key=f"{job.reason} {category} {exit_code}",
        description=shortened(job.message, _MOST_DESCRIPTION_BYTES),
        category=category,
        exit_code=exit_code,
        jobs=(job.id,),
    )
    return (cause,)


def added_up(causes: Iterable[CauseCount]) -> tuple[CauseCount, ...]:
    """Join the counts of the same cause, largest first."""
    by_key: dict[str, CauseCount] = {}
    for each in causes:
        known = by_key.get(each.key)
        by_key[each.key] = (
            known.but(count=known.count + each.count, jobs=known.jobs + each.jobs) if known else each
        )
    return tuple(sorted(by_key.values(), key=lambda each: -each.count))


def body_of(message: WebhookMessage) -> dict[str, Any]:
    end = message.announcement
    where = f"in queue {end.queue} of pool {end.pool}"
    more: dict[str, Any] = {}
    if message.count > 1:
        lines = [f"{message.subject} {_verb(end, 'were')}, {where}."]
        if end.state is not State.SUCCEEDED:
            lines += _lines_of(message.causes, message.count)
        more = {"count": message.count, "causes": _as_json(message.causes)}
    else:
        kind = "Array" if end.is_array else "Job"
        lines = [f"{kind} {end.id} {_verb(end, 'was')}, {where}.", end.message]
        if end.is_array and end.causes:
            lines += _lines_of(end.causes, end.failed or 0)
            more = {"causes": _as_json(end.causes)}
    return {
        "text": "\n".join(map(_inert, lines)),
        **_AS_PLAIN_TEXT,
        "deliveryId": message.delivery_id,
        "job": end.model_dump(mode="json", exclude={"causes"}),
        **more,
    }


def _cause_of_failed(record: JobRecord) -> CauseCount:
    last = job_text.deciding_attempt(record)
    return CauseCount(
        key=hashlib.sha256(ascii(tuple(cause_of(record))).encode()).hexdigest()[:16],
        description=shortened(describe_failure(record), _MOST_DESCRIPTION_BYTES),
        category=last.category if last else None,
        exit_code=last.exit_code if last else None,
        jobs=(record.id,),
    )


def _verb(end: Announcement, was: str) -> str:
    stopped = f"{was} {'terminated' if end.reason == TERMINATED else 'cancelled'}"
    return {State.SUCCEEDED: "succeeded", State.FAILED: "failed"}.get(end.state, stopped)


def _lines_of(causes: Sequence[CauseCount], jobs: int) -> list[str]:
    shown = causes[:_MOST_CAUSES_IN_TEXT]
    lines = [f"{count(each.count, 'job')}, such as {each.jobs[0]}: {each.description}" for each in shown]
    if (rest := jobs - sum(each.count for each in shown)) > 0:
        lines.append(f"For the {count(rest, 'other job')}, see `mulligan failures`.")
    return lines


def _as_json(causes: Sequence[CauseCount]) -> list[dict[str, Any]]:
    return [each.model_dump(mode="json", exclude={"key"}) for each in causes]


def _inert(text: str) -> str:
    """Defuse a text for Slack, which reads `<...>` as a mention or link, and links bare addresses too."""
    broken = _MENTION_OR_LINK.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", printable(text).replace("\n", " "))
    return html.escape(broken, quote=False)
