"""Removes a store's old objects, but none that an open job or a schedule still needs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from temporalio.client import Client

from mulligan.activities.store.handover import read_note
from mulligan.activities.store.store import (
    CACHE,
    FILES,
    JOBS,
    KEPT,
    LAST_EXPIRY,
    LISTS,
    OUTPUTS,
    Store,
    StoredFileError,
    StoredObject,
    list_key,
)
from mulligan.activities.store.transfer import read_list
from mulligan.engine import names
from mulligan.engine.attempt.folder_names import job_stem
from mulligan.engine.attempt.handover import MARK_LENGTH, notes_of
from mulligan.engine.attempt.stored_files import Kept

# Also the least age of what is removed: a list that is being sent must outlast the sending.
_DAY = 86400.0
_REMOVED_AT_ONCE = 1_000


class Needed(NamedTuple):
    job_stems: set[str]
    inputs: set[str]
    # How the keys begin of the other notes and lists that are needed: see `marks_of`.
    marks: set[str]


async def expire_if_due(client: Client, pool: str, store: Store, keep_seconds: float) -> None:
    """Remove the store's old objects, once a day, on whichever node comes first."""
    last = await store.run(partial(store.find, LAST_EXPIRY))
    if not last or last.written_at < time.time() - _DAY:
        await store.run(partial(store.write, LAST_EXPIRY, b""))
        needed = await needed_in(client, pool)
        await store.run(partial(expire, store, needed, time.time() - max(keep_seconds, _DAY)))
        await store.run(store.remove_unfinished)


async def needed_in(client: Client, pool: str) -> Needed:
    needed = Needed(set(), set(), set())
    query = (
        f"ExecutionStatus = 'Running' AND TaskQueue STARTS_WITH '{names.job_task_queue(pool)}' "
        f"AND WorkflowType IN ('{names.JOB_WORKFLOW}', '{names.ARRAY_WORKFLOW}')"
    )
    async for job in client.list_workflows(query):
        needed.job_stems.add(job_stem(job.id))
        needed.marks.update(await job.memo_value(names.NEEDED_MEMO, ()), [notes_of(job.id)[:MARK_LENGTH]])
        for name in (names.INPUTS_MEMO, names.STDIN_MEMO):
            needed.inputs.add(await job.memo_value(name, ""))
    async for schedule in await client.list_schedules():
        if schedule.id.startswith(names.schedule_id(pool, "")):
            found = (await client.get_schedule_handle(schedule.id).describe()).raw_description
            memo, decode = found.schedule.action.start_workflow.memo.fields, client.data_converter.decode
            lists = [memo[name] for name in (names.INPUTS_MEMO, names.STDIN_MEMO) if name in memo]
            needed.inputs.update(await decode(lists))
            if names.NEEDED_MEMO in memo:
                needed.marks.update(*await decode([memo[names.NEEDED_MEMO]]))
    return needed


def expire(store: Store, needed: Needed, older_than: float) -> None:
    lists, old = set(map(list_key, needed.inputs)), []
    for each in store.listing(JOBS):
        stem = each.key.split("/")[1].rpartition("-")[0]
        # An array answers for its indices.
        if each.written_at < older_than and needed.job_stems.isdisjoint((stem, stem.rpartition(".")[0])):
            old.append(each.key)
        elif each.key.endswith(KEPT):
            with suppress(StoredFileError, ValueError):
                kept = Kept.model_validate_json(store.read_small(each.key))
                lists.update(map(list_key, filter(None, (kept.outputs, kept.checkpoint))))

    def is_unneeded(each: StoredObject) -> bool:
        return each.written_at < older_than and each.key.split("/")[1][:MARK_LENGTH] not in needed.marks

    for each in store.listing(OUTPUTS):
        if is_unneeded(each):
            old.append(each.key)
        else:
            with suppress(StoredFileError):
                if outputs := read_note(store, each.key).outputs:
                    lists.update(map(list_key, outputs.lists))
    store.remove([*old, *(each.key for each in store.listing(CACHE) if each.written_at < older_than)])
    store.remove([each.key for each in store.listing(LISTS) if is_unneeded(each) and each.key not in lists])
    _remove_unlisted(store, (each for each in store.listing(FILES) if each.written_at < older_than))


def _remove_unlisted(store: Store, old_files: Iterator[StoredObject]) -> None:
    """Remove old files that no list names. Read new lists before each removal, as one may come any time."""
    read: set[str] = set()
    listed: set[str | None] = set()

    def read_new_lists() -> bool:
        for key in (new := {each.key for each in store.listing(LISTS)} - read):
            with suppress(StoredFileError):
                listed.update(each.digest for each in read_list(store, key.rpartition("/")[2]).files)
        read.update(new)
        return bool(new)

    unlisted = (each.key for each in old_files if each.key.rpartition("/")[2] not in listed)
    while batch := list(islice(unlisted, _REMOVED_AT_ONCE)):
        while read_new_lists():
            pass
        store.remove(key for key in batch if key.rpartition("/")[2] not in listed)
