"""Shows the progress of a submission, for `run` and `submit`."""

import itertools
from collections.abc import Callable

from mulligan.cli.render.progress import describe_bytes, meter, transfer_meter
from mulligan.cli.render.terminal import tell
from mulligan.client.internal.submit.submission import Submission
from mulligan.client.internal.submit.submitter import Submitter
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.spec.config import Config


async def prepare_with_progress(
    submitter: Submitter, bundle: Bundle, config: Config | None = None
) -> list[Submission]:
    sent: list[int] = []

    def on_progress(done: int, total: int) -> None:
        show(done, total)
        if done == total:
            sent.append(total)

    with transfer_meter("sent") as show:
        submissions = await submitter.prepare(bundle, config, on_progress)
    if sent:
        tell(f"Sent {describe_bytes(sum(sent))} of inputs.")
    return submissions


async def send_with_progress(
    submitter: Submitter, submissions: list[Submission], on_interrupt: Callable[[str], object]
) -> list[bool]:
    if len(submissions) == 1:
        return await submitter.send(submissions, on_interrupt)
    sent = itertools.count(1)
    with meter("submitted") as show:
        return await submitter.send(submissions, on_interrupt, lambda: show(next(sent), len(submissions)))
