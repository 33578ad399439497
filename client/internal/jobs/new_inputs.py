"""Sends the inputs of jobs that are to run again, as they are now."""

from collections.abc import Callable, Mapping
from functools import partial

from mulligan.activities.store.store import Store, StoredFileError
from mulligan.activities.store.transfer import read_list
from mulligan.client.internal.files.yaml_files import gather_files
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.keys import ClientKey, key_for
from mulligan.client.internal.submit import staging
from mulligan.engine.attempt.file_list import FileList, changes_between
from mulligan.engine.attempt.handover import is_of_a_schedule
from mulligan.engine.attempt.signature import is_signed_by, sign
from mulligan.engine.errors import InputError
from mulligan.engine.job.envelope import Envelope
from mulligan.engine.retry.manual import NewInputs
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.settings import Settings
from mulligan.engine.words import first_few

_MOST_NAMED = 10


async def send_new_inputs(
    pool: PoolClient, jobs: Mapping[str, Envelope], tell: Callable[[str], object], how_to_keep: str
) -> dict[str, NewInputs]:
    """Send what can be sent from this folder, and say what the jobs will have. Give each by its signed id."""
    if not (sent := {job: each for job, each in jobs.items() if each.spec.inputs or each.spec.cache}):
        return {}
    settings, key = (await pool.config()).settings, await key_for(pool)
    is_any_here = any(staging.was_sent_from_here(each.spec) for each in sent.values())
    store = staging.store_for_files(pool, settings) if is_any_here else None
    own, said = {}, set[str]()

    def tell_once(news: str) -> None:
        if news not in said:
            said.add(news)
            tell(news)

    for job, envelope in sent.items():
        if not (obstacle := _obstacle(job, envelope, pool.name, store, key)):
            own[job] = envelope
        elif envelope.spec.inputs:
            tell_once(f"Using the inputs that were sent before, {obstacle}")
    if not (own and store):
        return {}
    stems = {
        staging.stem_of(each): envelope.spec.states_name
        for job, envelope in jobs.items()
        for each in (job, *envelope.predecessors, *envelope.followers)
    }
    sender = _Sender(store, settings, stems, tell_once)
    try:
        digests = {job: await sender.send(each.spec) for job, each in own.items()}
    except staging.BadInputsError as error:
        raise InputError(
            f"inputs: {error} Nothing was retried. To keep the old ones, add {how_to_keep}."
        ) from None
    replaced = {
        each.spec.inputs_digest for job, each in own.items() if digests[job] != each.spec.inputs_digest
    }
    if replaced and any(map(is_of_a_schedule, own)):
        tell("Its schedule keeps the files that it was submitted with. Submit it again for the next runs.")
    found = {}
    for job, envelope in own.items():
        may_cache = replaced.isdisjoint(each.digest for each in envelope.spec.cache_follows)
        if (
            may_cache
            and digests[job] == envelope.spec.inputs_digest
            and not (envelope.new_inputs or envelope.cached)
        ):
            continue
        inputs = NewInputs(digest=digests[job], signature=None, may_cache=may_cache)
        signature = sign(key.key, job, envelope.with_inputs(inputs)) if key and envelope.signature else None
        found[job] = inputs.but(signature=signature, may_cache=may_cache and bool(envelope.spec.fingerprint))
    return found


def _obstacle(
    job: str, envelope: Envelope, pool: str, store: Store | None, key: ClientKey | None
) -> str | None:
    """Say why a job cannot have new inputs. Anyone can write a job, and only our own may be signed again."""
    if not envelope.spec.sent_from:
        return "since the job does not say where they came from. For changed files, submit anew."
    if not staging.was_sent_from_here(envelope.spec):
        return (
            f"since they came from {envelope.spec.sent_from}. Retry there to send the files as they are now."
        )
    if not (store and (envelope.pool, envelope.spec.store) == (pool, store.location)):
        return "since the job has another pool or store. For changed files, submit anew."
    if envelope.signature and not (key and is_signed_by(key.key, job, envelope, envelope.signature)):
        return "since the job was signed with another key than yours."
    return "since the job is not signed, and so may not be yours." if key and not envelope.signature else None


def _has_jobs(file: str) -> bool:
    return file.lower().endswith((".yaml", ".yml")) and bool(gather_files([file]).jobs)


class _Sender:
    def __init__(
        self, store: Store, settings: Settings, stems: Mapping[str, bool], tell: Callable[[str], object]
    ) -> None:
        self._store, self._settings, self._stems, self._tell = store, settings, stems, tell
        self._digests: dict[object, str] = {}

    async def send(self, spec: JobSpec) -> str | None:
        if not spec.inputs_digest:
            return None
        if (
            key := (spec.inputs_digest, spec.inputs, spec.outputs, spec.working_dir, spec.cache)
        ) not in self._digests:
            try:
                old = await self._store.run(partial(read_list, self._store, spec.inputs_digest))
            except StoredFileError:
                old = FileList(entries=())
            fetched = await staging.fetched_folders(self._store, self._stems) if spec.cache else []
            had = {each.path for each in old.folders}
            left_out = [each for each in fetched if each.name not in had]
            new = await staging.find_inputs(self._store, self._settings, spec, self._tell, left_out)
            self._digests[key] = await staging.send_inputs(self._store, new)
            changes = changes_between(old, new)
            told = "; ".join(f"{what} {first_few(paths, _MOST_NAMED)}" for what, paths in changes.items())
            self._tell(f"Using the inputs as they are now: {told or 'none has changed'}.")
            for file in filter(_has_jobs, changes.get("changed", ())):
                self._tell(
                    f"A job keeps its command and fields. To run {file} as it is now, submit it again."
                )
        return self._digests[key]
