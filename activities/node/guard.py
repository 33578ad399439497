"""Stands before a node's runner, and lets each request reach only the job that its signer submitted.

Anyone who can reach Temporal can send a node any request, with any job's id. So a job's folders note whose
they are before its first attempt, and every later request is compared with that note.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from mulligan.activities.node.files.attempt_dir import AttemptDir, read_json, write_json
from mulligan.activities.node.options import RefusalError
from mulligan.activities.node.runner import Runner, WrappingRunner
from mulligan.activities.node.setup import NodeSetup
from mulligan.activities.store.drafts import sync_to_disk
from mulligan.activities.threads import DaemonThreads
from mulligan.engine.attempt.keys import Person, secret_with
from mulligan.engine.attempt.lease import preparation_limit
from mulligan.engine.attempt.messages import AttemptId, AttemptRequest, Outcome, without_result
from mulligan.engine.attempt.sealing import with_opened_variables
from mulligan.engine.attempt.signature import identity_of, is_authentic, lineage_of
from mulligan.engine.attempt.tokens import signer_of
from mulligan.engine.retry.failure import Ending
from mulligan.engine.spec.files import account_of_store
from mulligan.engine.spec.node import Runtime

_NOTE = "signer.json"
# Apart, so that homes that hang do not hold up the jobs that need none.
_LOOKUP_THREADS, _FOLDER_THREADS = DaemonThreads(16), DaemonThreads(16)
_UNSIGNED = (
    "runs only jobs that were signed with its key, and this one was not. "
    "Submit with its MULLIGAN_HOME or MULLIGAN_KEY_FILE, or start it with --allow-unsigned"
)
_TAKEN = "has another job under this id and time of submission. Submit this one again"


class _Note(TypedDict):
    identity: str
    account: str | None
    # Set if its signer may send it other inputs, which gives it another identity.
    lineage: NotRequired[str]


def has_note(job_folder: Path) -> bool:
    return bool(read_json(job_folder / _NOTE))


def account_noted_in(job_folder: Path) -> str | None:
    note: _Note | None = read_json(job_folder / _NOTE)
    return note["account"] if note else None


def _claim(job_folder: Path, note: _Note) -> None:
    if (found := read_json(job_folder / _NOTE)) == note:
        return
    if found and not (note.get("lineage") and found.get("lineage") == note["lineage"]):
        raise RefusalError(_TAKEN)
    # A job from before there were notes is no person's.
    if not found and note["account"] and any((*job_folder.glob("checkpoint"), *job_folder.glob("*/log"))):
        raise RefusalError(_TAKEN)
    job_folder.mkdir(parents=True, exist_ok=True)
    # Another replica may be writing the same, and have moved the draft into place.
    with suppress(FileNotFoundError):
        write_json(job_folder / _NOTE, note)
    if note["account"]:
        sync_to_disk(job_folder / _NOTE)


async def check_person(setup: NodeSetup, person: Person, seconds: float) -> bool:
    """Do `Trust.check_person`, within a time."""
    needs_account = setup.spec.runtime is not Runtime.POD
    check = partial(setup.trust.check_person, person, setup.options(), needs_account=needs_account)
    return await _LOOKUP_THREADS.call_within(seconds, f"the lookup of {person.account}'s keys", check)


class GuardedRunner(WrappingRunner):
    """A `Runner` that hands on only admitted requests, so the one behind it may trust `signer_of`."""

    def __init__(self, runner: Runner, setup: NodeSetup) -> None:
        super().__init__(runner)
        self._setup = setup

    async def admit(self, request: AttemptRequest, indices: Sequence[AttemptId] = ()) -> AttemptRequest:
        """Check a request for a new attempt, and return it with its variables opened.

        A pack's request is as good for its indices, so their folders can be claimed in place of its own.
        """
        setup, person = self._setup, signer_of(request.signature)
        seconds = preparation_limit(request.node_lost_after) / 4
        opened = await self._checked(request, seconds)
        note = _Note(identity=identity_of(request), account=person.account if person else None)
        if request.spec.sent_from:
            note["lineage"] = lineage_of(request)
        for attempt in indices or (request.id,):
            own, lasting = setup.dirs.job(attempt), setup.dirs.lasting(attempt)
            for folder in dict.fromkeys((lasting, own)):
                if person or folder != own:
                    await _FOLDER_THREADS.call_within(seconds, str(folder), partial(_claim, folder, note))
                else:
                    _claim(folder, note)
        return opened

    async def check_known(self, request: AttemptRequest) -> None:
        """Check a request for an attempt that may have begun. That goes on though its key was removed."""
        note: _Note | None = read_json(self._setup.dirs.job(request.id) / _NOTE)
        if not note:
            await self._checked(request, preparation_limit(request.node_lost_after))
        elif note["identity"] != identity_of(request):
            raise RefusalError(_TAKEN)

    async def _checked(self, request: AttemptRequest, seconds: float) -> AttemptRequest:
        trust, options, spec = self._setup.trust, self._setup.options(), request.spec
        person, secret, is_listed = signer_of(request.signature), None, False
        if trust.key and is_authentic(request, trust.key, trust.fingerprints):
            secret = secret_with(person, trust.key)
        elif person and not trust.key:
            raise RefusalError("has no key, and so runs no person's jobs")
        elif person or (trust.key and not options.allow_unsigned):
            raise RefusalError(_UNSIGNED)
        if person:
            is_listed = await check_person(self._setup, person, seconds)
            if spec.store and account_of_store(spec.store) != person.account:
                raise RefusalError(f"keeps a person's files only in people/{person.account} of a store")
        options.check_use_of_secrets(spec, person.account if person else None, is_listed=is_listed)
        if not (opened := with_opened_variables(spec, secret)):
            fix = "Run `mulligan key --renew`" if person else "Give it the key that the job was signed with"
            raise RefusalError(f"cannot open the job's variables, which were sealed for another key. {fix}")
        return request.but(spec=opened)

    async def prepare(self, request: AttemptRequest, folder: AttemptDir) -> Callable[[], None]:
        return await self._runner.prepare(await self.admit(request), folder)

    async def outcome(self, request: AttemptRequest, folder: AttemptDir) -> Outcome:
        try:
            await self.check_known(request)
            return await self._runner.outcome(request, folder)
        except RefusalError as refusal:
            return without_result(Ending.REFUSED, f"Node {request.node} {refusal}.")
