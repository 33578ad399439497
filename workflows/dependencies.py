"""A job's or an array's part in `after`: waiting for its predecessors, and telling its followers."""

from collections.abc import Callable

from temporalio import workflow

from mulligan.activities.control.job import FollowerNotice, JobActivities
from mulligan.engine.job.dependencies import LOOKS, DependencyWait, PredecessorEnded
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.job.record import Record
from mulligan.engine.words import count
from mulligan.workflows.common import call, wait_until


class Dependencies:
    def __init__(
        self, envelope: Envelope, awaiting: DependencyWait, handle: Callable[[PredecessorEnded], None]
    ) -> None:
        self.untold = envelope.followers
        self._awaiting = awaiting
        self._handle = handle
        self._looks = 0

    async def wait(self, is_over: Callable[[], bool]) -> None:
        """One look at the predecessors, and the wait until the next is due."""
        self._looks += 1
        summary = f"wait for {count(len(self._awaiting.jobs), 'job')}"
        for ended in await call(JobActivities.find_ended, list(self._awaiting.jobs), summary):
            self._handle(ended)
        await wait_until(is_over, workflow.time() + LOOKS.delay(self._looks, workflow.info().run_id), summary)

    async def tell_followers(self, record: Record) -> None:
        notice = FollowerNotice(
            followers=self.untold, ended=PredecessorEnded(job=record.id, state=record.state)
        )
        await call(JobActivities.tell_followers, notice, f"tell {count(len(self.untold), 'waiting job')}")
        self.untold = ()
