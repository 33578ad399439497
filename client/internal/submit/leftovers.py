"""Says what a submission that was cut short has left behind."""

import asyncio
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import plain_errors
from mulligan.client.internal.submit.submitter import Receipts, Submission
from mulligan.engine import names
from mulligan.engine.errors import MulliganError, UnavailableError
from mulligan.engine.words import count

_MOST_SETS_NAMED = 10


@contextmanager
def telling_leftovers(
    pool: PoolClient, submissions: Sequence[Submission], on_interrupt: Callable[[str], object]
) -> Iterator[Receipts]:
    """Gives the receipts to submit with. An error then says what was left, and so does an interruption."""
    receipts = Receipts()
    try:
        with plain_errors(pool.client):
            yield receipts
    except asyncio.CancelledError as interruption:
        interruption.add_note(left := leftovers(pool.name, submissions, receipts))
        on_interrupt(left)
        raise
    except MulliganError as error:
        if not (receipts.created or receipts.unanswered):
            raise
        # Even after bad input, since an InputError promises that nothing was changed.
        raise UnavailableError(f"{error}\n{leftovers(pool.name, submissions, receipts)}") from None


def leftovers(pool: str, submissions: Sequence[Submission], receipts: Receipts) -> str:
    made = [submissions[position] for position, is_new in sorted(receipts.created.items()) if is_new]
    unsure = [submissions[position] for position in sorted(receipts.unanswered)]
    live, maybe = ([each for each in group if not each.schedule] for group in (made, unsure))
    total = sum(not each.schedule for each in submissions)
    said = [f"The submission was cut short. It left {len(live)} of its {count(total, 'job')} live"]
    if maybe:
        said[0] += f", and perhaps {len(maybe)} more"
    sets = list(dict.fromkeys(str(each.envelope.spec.job_set_id) for each in live + maybe))
    more = f" and {len(sets) - _MOST_SETS_NAMED} more" * (len(sets) > _MOST_SETS_NAMED)
    said[0] += f", in job set {', '.join(sets[:_MOST_SETS_NAMED])}{more}." if sets else "."
    sent = [submissions[position] for position in (*receipts.created, *receipts.unanswered)]
    if known := sum(not (is_new or submissions[each].schedule) for each, is_new in receipts.created.items()):
        said.append(f"{count(known, 'job')} had been submitted before, with the same clientId.")
    if any(each.schedule for each in sent):
        said.append("It also sent schedules: see `mulligan get schedules`.")
    said.append(_how_to_finish(live + maybe, is_whole=len(receipts.created) == len(submissions)))
    if sets:
        in_pool = f" --pool {pool}" * (pool != names.DEFAULT_POOL)
        commands = (
            f"`mulligan cancel --set {shlex.quote(each)}{in_pool}`" for each in sets[:_MOST_SETS_NAMED]
        )
        said.append(f"To cancel the whole set, run {', '.join(commands)}.")
    return " ".join(said)


def _how_to_finish(left: Sequence[Submission], *, is_whole: bool) -> str:
    with_id = sum(bool(each.envelope.spec.client_id) for each in left)
    if is_whole:
        return "Nothing remains to be submitted."
    if with_id == len(left):
        return "To finish, submit the same jobs again."
    if with_id:
        return "To finish, cancel those without a clientId, which would run twice, and submit again."
    return "To finish, cancel them and submit again: without a clientId, they would run twice."
