"""A job's activities: checking its input, and telling its array and its followers of its end."""

from itertools import islice
from typing import Any, NamedTuple

from temporalio import activity
from temporalio.client import Client

from mulligan.activities.control.outbox import Outbox
from mulligan.activities.temporal import rpc, search_attributes
from mulligan.activities.temporal.packs import find_pack, read_pack
from mulligan.activities.temporal.rerun import envelope_of
from mulligan.activities.temporal.stored_config import read_config
from mulligan.engine import names
from mulligan.engine.array.bitmaps import from_bitmap
from mulligan.engine.attempt.stored_files import unstaged_field
from mulligan.engine.attempt.tokens import is_token
from mulligan.engine.documents.pool_defaults import as_stated, with_defaults
from mulligan.engine.job.dependencies import NotifyFollowers, PredecessorEnded
from mulligan.engine.job.envelope import SAME_INDEX, Envelope
from mulligan.engine.job.pack_record import IndexEnded
from mulligan.engine.job.state import State
from mulligan.engine.model import Model
from mulligan.engine.spec.base import as_name
from mulligan.engine.spec.index_ranges import indices_in
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.source import Origin

_TOLD_AT_ONCE = 200


class IndexReport(Model):
    array: str
    ended: IndexEnded


class Validation(NamedTuple):
    problem: str | None
    starter: str | None = None
    # The spec with the pool's defaults, if they change it. A stored history may lack this.
    spec: dict[str, Any] | None = None


def _why_unstaged(field: str, store: str | None) -> str:
    if field != "outputs":
        return "it takes one of Mulligan's own clients, which first uses the store. Remove it."
    if store:
        return f'a signed job names its own store. Add "store": "{store}", and for a person /people/ACCOUNT.'
    return 'the pool has no store. Apply Settings with `store:`, or add "store" to the spec.'


class JobActivities:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._array_outbox: Outbox[IndexEnded] = Outbox(self._tell_array)

    @activity.defn(name=names.VALIDATE_ACTIVITY)
    async def validate_input(self, envelope: Envelope, stated: dict[str, Any] | None) -> Validation:
        """Check a job that no client of ours has just checked. With `stated`, also find its defaults."""
        if (queue := activity.info().task_queue) not in names.job_task_queues(envelope.pool):
            return Validation(f"pool: {queue} is not the task queue of pool {envelope.pool}. Name its pool.")
        workflow_id = str(activity.info().workflow_id)
        if envelope.is_array and await rpc.describe(
            self._client, names.index_id(workflow_id, envelope.spec.index_ranges[0])
        ):
            return Validation(
                "an earlier array had this workflow id, and its jobs still have theirs. Use a new one."
            )
        config = await read_config(self._client, envelope.pool)
        if problems := list(config.broken_references(envelope.spec)):
            return Validation(" ".join(map(Origin(path=("spec",)).explain, problems)))
        start = await rpc.start_of(self._client, workflow_id)
        parent = start.parent_workflow_execution.workflow_id
        starter = as_name(f"workflow {parent}" if parent else start.identity)
        spec = with_defaults(JobSpec.model_validate(stated), config) if stated else envelope.spec
        if is_token(envelope.signature):
            # Whoever can change the settings must not be able to divert a signed job's files.
            spec = spec.but(store=envelope.spec.store)
        if field := unstaged_field(spec):
            return Validation(f"spec.{field}: {_why_unstaged(field, config.settings.store)}")
        return Validation(None, starter or None, None if spec == envelope.spec else as_stated(spec))

    @activity.defn(name=names.REPORT_ACTIVITY)
    async def report(self, report: IndexReport) -> None:
        await self._array_outbox.post(report.array, report.ended)

    async def _tell_array(self, array: str, ended: list[IndexEnded]) -> None:
        await rpc.if_open(self._client.get_workflow_handle(array).signal(names.ENDED_SIGNAL, ended))

    @activity.defn(name=names.FIND_ENDED_ACTIVITY)
    async def find_ended(self, jobs: list[str]) -> list[PredecessorEnded]:
        async def look_up(job: str) -> PredecessorEnded:
            """Look a job's state up. It publishes its end before telling followers, so none misses it."""
            if parts := names.split_index_id(job):
                # It may not have been made yet when this job was submitted.
                signal = self._client.get_workflow_handle(job).signal
                await rpc.if_open(signal(names.ADD_FOLLOWERS_SIGNAL, [activity.info().workflow_id]))
            # The array is read first, since it ends only after its jobs have.
            array = await rpc.describe(self._client, parts[0]) if parts else None
            found = await rpc.describe(self._client, job)
            if parts and not found and (in_pack := await self._state_in_pack(*parts)):
                return PredecessorEnded(job=job, state=in_pack)
            found = found or array
            state = search_attributes.state_of(found) if found else State.CANCELLED
            may_change = (
                array and state is not State.SUCCEEDED and not search_attributes.state_of(array).is_final
            )
            # An array's jobs go by `may_change`, since thousands of them must not each ask the array.
            is_alone = not names.split_index_id(str(activity.info().workflow_id))
            if parts and may_change and state.is_final and is_alone and await self._is_awaited(*parts):
                state = State.QUEUED
            return PredecessorEnded(job=job, state=state, may_change=bool(may_change))

        return [each for each in await rpc.heartbeating(jobs, look_up) if each.state.is_final]

    async def _is_awaited(self, array: str, index: int) -> bool:
        """Whether an array still waits for a job that has ended, as when it is about to retry it."""
        handle = self._client.get_workflow_handle(array)
        envelope: Envelope = await handle.query(names.PROGRESS_QUERY, result_type=Envelope)
        progress, position = envelope.array_progress, envelope.spec.index_ranges.position_of(index)
        assert progress
        return position in (*progress.unfinished, *progress.retries, *from_bitmap(progress.retry_bitmap))

    async def _state_in_pack(self, array: str, index: int) -> State | None:
        """Return the state of an index that is in a pack, and have that pack tell the caller of its end."""
        if not (located := await find_pack(self._client, array, index)):
            return None
        pack_id, envelope = located
        follower = f"{activity.info().workflow_id} {index}"
        await rpc.signal_each(self._client, [pack_id], names.ADD_FOLLOWERS_SIGNAL, [follower])
        pack, position = await read_pack(self._client, pack_id), envelope.spec.index_ranges.position_of(index)
        return None if position is None or pack.is_unpacked(position) else pack.state_of(position)

    async def _tell_of_indices(self, notice: NotifyFollowers) -> None:
        """Tell a pack's followers: whole arrays, and jobs named with an index. A job tells its own."""
        pack = await read_pack(self._client, notice.ended.job)
        indices = (await envelope_of(self._client, pack.id)).spec.index_ranges
        inside = {indices[each]: pack.state_of(each) for each in pack.positions if not pack.is_unpacked(each)}
        links: set[tuple[str, int]] = set()
        for named in notice.followers:
            follower, _, index = named.rpartition(" ")
            if named.endswith(SAME_INDEX):
                links |= {(names.index_id(named.removesuffix(SAME_INDEX), each), each) for each in inside}
            elif index.isdecimal() and int(index) in inside:
                links.add((follower, int(index)))

        async def tell(link: tuple[str, int]) -> None:
            follower, index = link
            ended = PredecessorEnded(
                job=names.index_id(pack.id.rpartition(".")[0], index), state=inside[index]
            )
            await rpc.signal_each(self._client, [follower], names.PREDECESSOR_SIGNAL, ended)

        await rpc.heartbeating(sorted(links), tell)

    @activity.defn(name=names.TELL_FOLLOWERS_ACTIVITY)
    async def tell_followers(self, notice: NotifyFollowers) -> None:
        if names.is_pack_id(notice.ended.job):
            await self._tell_of_indices(notice)
            return
        await rpc.signal_each(self._client, notice.followers, names.PREDECESSOR_SIGNAL, notice.ended)
        for array in notice.arrays:
            await self._tell_of_unmade(notice, array)

    async def _tell_of_unmade(self, notice: NotifyFollowers, array: str) -> None:
        """Tell an array's jobs, as far as it has made them. A later one looks for itself as it starts."""

        async def tell(index: int) -> bool:
            ended = PredecessorEnded(job=names.index_id(notice.ended.job, index), state=State.CANCELLED)
            handle = self._client.get_workflow_handle(names.index_id(array, index))
            return await rpc.if_open(handle.signal(names.PREDECESSOR_SIGNAL, ended))

        indices = iter(indices_in(notice.unmade, 0))
        while any(await rpc.heartbeating(islice(indices, _TOLD_AT_ONCE), tell)):
            pass
