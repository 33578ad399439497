"""The steps that `run` and `submit` share."""

import itertools

from mulligan.cli.render.progress import meter
from mulligan.cli.render.terminal import tell, warn
from mulligan.cli.render.transfer import describe_bytes, transfer_meter
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.submit.earlier_jobs import require_predecessors
from mulligan.client.internal.submit.job_numbers import claim_numbers
from mulligan.client.internal.submit.staging import stage
from mulligan.client.internal.submit.submitter import Receipts, Submission, prepare, submit
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.pool_defaults import gpu_mask_warning
from mulligan.engine.spec.config import Config


async def stage_and_prepare(
    pool: PoolClient, bundle: Bundle, config: Config, *, starts_here: bool, caller: str | None = None
) -> list[Submission]:
    if warning := gpu_mask_warning([spec for spec, _ in bundle.jobs]):
        warn(warning)
    await require_predecessors(pool.client, bundle.jobs)
    if bundle.change.settings or any(spec.inputs for spec, _ in bundle.jobs):
        # Staging writes to the store, so what `prepare` would refuse must be found before it.
        prepare(pool.name, bundle.jobs)
    sent: list[int] = []

    def on_progress(done: int, total: int) -> None:
        show(done, total)
        if done == total:
            sent.append(total)

    with transfer_meter("sent") as show:
        staged = await stage(pool, bundle, config, starts_here=starts_here, on_progress=on_progress)
    if sent:
        tell(f"Sent {describe_bytes(sum(sent))} of inputs.")
    return prepare(pool.name, staged, caller=caller, numbers=await claim_numbers(pool, staged))


async def submit_with_progress(
    pool: PoolClient, submissions: list[Submission], receipts: Receipts | None
) -> list[bool]:
    sent = itertools.count(1)
    with meter("submitted") as show:
        return await submit(pool, submissions, lambda: show(next(sent), len(submissions)), receipts)
