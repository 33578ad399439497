"""Gives jobs their place before they are signed: a working directory, a store, and their inputs in it."""

import asyncio
import glob
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from mulligan.activities.current_folder import current_folder
from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.store.folder import FolderOwner
from mulligan.activities.store.handover import latest_notes, read_note
from mulligan.activities.store.store import Store, StoredFileError, make_store
from mulligan.activities.store.transfer import OnProgress, read_list, renew, send
from mulligan.client.internal.pool.client import PoolClient
from mulligan.client.internal.pool.connection import address_of, has_joined_a_stack, is_on_this_machine
from mulligan.client.internal.pool.keys import account_on
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.attempt.file_list import FileList
from mulligan.engine.documents.bundle import Bundle
from mulligan.engine.documents.dependency_graph import Written
from mulligan.engine.documents.shared_outputs import needs_folders_apart, output_problems
from mulligan.engine.errors import InputError, UnavailableError, is_text
from mulligan.engine.job.envelope import SAME_INDEX
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.files import STORE_IN_PROJECT, store_of_person
from mulligan.engine.spec.image import image_problem, scheme_of
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import Runtime
from mulligan.engine.spec.output_patterns import exact_names, matches_anything
from mulligan.engine.spec.settings import Settings
from mulligan.engine.spec.source import Problem
from mulligan.engine.words import first_few, id_stem, printable

NO_STORE = (
    "the pool has no store. Apply Settings with `store:`, a folder that every machine mounts or an s3:// URL."
)
_FOLDER_NOT_SHARED = (
    "the job would start in this folder, which the nodes are not known to see. Submit it on the stack's "
    "machine, or have an operator apply `sharedFilesystem: true`."
)

# The start of the name of a folder that `run` or `fetch` may have made.
_JOB_ID = re.compile(r"([a-z0-9-]+)-[a-z2-7]{10}(-[0-9T:-]+Z)?(?=(\.[0-9]+)?$)")


class BadInputsError(Exception):
    pass


class _BadImageError(Exception):
    pass


async def stage(
    pool: PoolClient,
    bundle: Bundle,
    config: Config,
    *,
    starts_here: bool = False,
    warn: Callable[[str], object] = lambda _: None,
    on_progress: OnProgress | None = None,
    is_dry_run: bool = False,
) -> list[Written]:
    """Give jobs their folder and store. With `starts_here`, one without inputs runs here in any case."""
    settings = config.settings
    if bundle.change.settings:
        make_store(settings.store, for_people=not os.geteuid())
    runs_here = starts_here or settings.shared_filesystem
    placed = [
        (_in_current_folder(spec) if runs_here and _may_share_a_folder(spec) else spec, origin)
        for spec, origin in bundle.jobs
    ]
    for origin, problem in output_problems(placed):
        bundle.errors.add(origin, problem)
    account = account_on(pool) if settings.store else None
    staged, digests = [], dict[object, str]()
    stems = {id_stem(spec.name): spec.states_name for spec, _ in placed if spec.outputs}
    for spec, origin in placed:
        if bundle.errors.is_full:
            break
        location = store_of_person(spec.store, account) if spec.store and account else spec.store
        files, store = (spec.inputs, _existing_outputs(spec), spec.cache), None
        if spec.has_files or spec.cache or spec.stdin_digest:
            if not (store := store_for_files(pool, settings, makes_it=not is_dry_run)):
                field = "inputs" if spec.inputs or spec.producers else "cache" if spec.cache else "outputs"
                bundle.errors.add(origin, Problem((field,), NO_STORE))
                continue
            try:
                await _renew_records(store, spec)
                if files not in digests:
                    left_out = await fetched_folders(store, stems) if spec.cache and spec.inputs else ()
                    listed = await find_inputs(store, settings, spec, warn, left_out)
                    sends = spec.inputs and not (bundle.errors or is_dry_run)
                    digests[files] = await send_inputs(store, listed, on_progress) if sends else ""
            except BadInputsError as error:
                bundle.errors.add(origin, Problem(("inputs",), str(error)))
                continue
            location = store.location
        digest = digests[files] if spec.inputs else None
        try:
            image = spec.image and await _locate_image(spec.image, digest, store, runs_here=runs_here)
        except _BadImageError as error:
            bundle.errors.add(origin, Problem(("image",), str(error)))
            continue
        spec = spec.but(store=location, inputs_digest=digest, image=image)
        staged.append((spec.but(sent_from=_sending_folder()) if spec.inputs or spec.cache else spec, origin))
    bundle.raise_errors()
    return staged


def _may_share_a_folder(spec: JobSpec) -> bool:
    return not (spec.has_own_folder or needs_folders_apart(spec))


def _sending_folder() -> str:
    return printable(str(current_folder()))


def stem_of(job: str) -> str:
    return found[1] if (found := _JOB_ID.match(job.removesuffix(SAME_INDEX))) else job


def was_sent_from_here(spec: JobSpec) -> bool:
    return spec.sent_from == _sending_folder()


async def _renew_records(store: Store, spec: JobSpec) -> None:
    for digest in filter(None, (each.digest for each in spec.producers)):
        try:
            await renew(store, digest)
        except StoredFileError as error:
            raise BadInputsError(f"a record's outputs cannot be had: {error}.") from None


async def fetched_folders(store: Store, stems: Mapping[str, bool]) -> list[Path]:
    """Find the outputs that were fetched here from a pipeline's earlier runs, by how its jobs' ids begin.

    Each stem says whether it is of a job's own name. One that is only a program's may be any other job's too.
    """

    @cache
    def is_ours(job: str, stem: str) -> bool:
        key = next(iter(latest_notes(store, job).values()), None) if stem in stems else None
        return bool(key and (stems[stem] or read_note(store, key).is_step))

    def find() -> list[Path]:
        named = ((path, _JOB_ID.match(path.name)) for path in current_folder().iterdir())
        return [path for path, job in named if job and is_ours(job[0], job[1])]

    return await store.run(find)


async def _locate_image(image: str, inputs: str | None, store: Store | None, *, runs_here: bool) -> str:
    """Return an image as a node is to find it. A path stays relative only if it is among the inputs."""
    if problem := image_problem(image):
        raise _BadImageError(problem)
    if scheme_of(image):
        return image
    if (path := Path(image).expanduser() if image.startswith("~/") else Path(image)).is_absolute():
        return str(path)
    if inputs == "":
        # The inputs were not sent, since the submission has other errors.
        return image
    if inputs and store:
        listed = await store.run(partial(read_list, store, inputs))
        if any(Path(each.path).is_relative_to(path) for each in listed.entries):
            return image
    if not runs_here:
        raise _BadImageError(
            f"the nodes are not known to see {image} in this folder. List it in `inputs` (--input), "
            "or write the full path that it has on the nodes."
        )
    if not is_text(full := str(current_folder() / path)):
        raise _BadImageError(f"its path, {printable(full)}, is not UTF-8 text. Rename the folder.")
    return full


def _folder_of(spec: JobSpec) -> str:
    """Return where a job starts on a machine. One that this machine lacks may be meant for a pod."""
    folder = spec.caller_dir or spec.working_dir or ""
    may_be_pods = spec.image and not spec.caller_dir and spec.needs_runtime is not Runtime.PROCESS
    return "" if may_be_pods and (spec.needs_runtime or not os.access(folder, os.F_OK)) else folder


def tied_to_stack(pool: PoolClient, jobs: Sequence[Written], settings: Settings) -> list[Written]:
    """Keep the jobs that use a stack's disk on its machine. Elsewhere those paths may lead to other files."""
    if not (is_embedded(pool) or has_joined_a_stack(pool.client)):
        return list(jobs)
    is_there = cache(lambda: is_embedded(pool) or is_on_this_machine(pool.client))
    tied = []
    for spec, origin in jobs:
        folder = _folder_of(spec)
        has_folder = folder.startswith("/") and not settings.shared_filesystem
        if has_folder and not is_there() and Path(folder) == current_folder():
            raise InputError(origin.explain(Problem((), _FOLDER_NOT_SHARED)))
        has_stacks_store = bool(spec.store and not settings.store)
        has_image = (spec.image or "").startswith("/") and not settings.shared_filesystem
        tied.append((spec.but(needs_stack_disk=has_folder or has_stacks_store or has_image), origin))
    return tied


def store_for_files(pool: PoolClient, settings: Settings, *, makes_it: bool = True) -> Store | None:
    """Return the pool's store, or failing that one in the current folder, if the nodes mount it."""
    if (store := store_of(pool, settings)) or not settings.shared_filesystem:
        return store
    if not is_text(location := str(current_folder() / STORE_IN_PROJECT)):
        return None
    if not Path(location).exists():
        if not makes_it:
            # Any folder reads as an empty store.
            return Store(str(current_folder()), pool.client.namespace, pool.name)
        make_store(location)
        Path(location, ".gitignore").write_text("*\n")
    return store_of(pool, settings.but(store=location))


def store_of(pool: PoolClient, settings: Settings) -> Store | None:
    """Return the pool's store, or with a person's key their part of it. The embedded stack always has one."""
    location, owner = settings.store, None
    if not location and is_embedded(pool):
        make_store(location := str(StackFiles(mulligan_home()).store))
    if location and (account := account_on(pool)):
        location, owner = store_of_person(location, account), FolderOwner(os.geteuid(), os.getegid())
        if not owner.uid and (user := JobUser.find(account)):
            owner = user.as_folder_owner._replace(rights=None)
    return Store(location, pool.client.namespace, pool.name, owner) if location else None


def is_embedded(pool: PoolClient) -> bool:
    return StackFiles(mulligan_home()).is_at(address_of(pool.client))


async def make_durable(pool: PoolClient) -> None:
    """Have the jobs that were just started outlast a power cut. Any other server has seen to that itself."""
    if is_embedded(pool):
        try:
            await asyncio.to_thread(StackFiles(mulligan_home()).sync_database)
        except OSError as error:
            raise UnavailableError(f"the stack's database cannot be synced: {error.strerror}.") from None


def _in_current_folder(spec: JobSpec) -> JobSpec:
    """Start a job in the current folder. A pod has none, so a job with an image only notes it."""
    if (spec.working_dir or "").startswith("/"):
        return spec
    if not is_text(here := str(current_folder())):
        raise InputError(
            f"the job would start in the current directory, {printable(here)}, whose name is not UTF-8 text. "
            "Rename it, or give the job the full path of another working directory."
        )
    return (
        spec.but(caller_dir=here, named_dir=_shells_name_for(here))
        if spec.image
        else spec.but(working_dir=str(Path(here, spec.working_dir or "")))
    )


def _shells_name_for(folder: str) -> str | None:
    """Return the path through links by which the user came to the current folder, if there is one."""
    name = os.environ.get("PWD", "")
    is_another = name != folder and name.startswith("/") and is_text(name)
    return name if is_another and os.path.realpath(name) == folder else None


def _existing_outputs(spec: JobSpec) -> tuple[str, ...]:
    """Return the patterns that match something already, as from the current folder."""
    if not spec.inputs:
        return ()
    from mulligan.activities.store.earlier_outputs import matches

    start, patterns = spec.working_dir or "", [each for each in spec.outputs if not matches_anything(each)]
    if spec.array:
        # Its outputs replace nothing here, and each of its jobs would copy all the results so far.
        patterns = [glob.escape(name) for name in exact_names(patterns) if Path(start, name).is_file()]
    in_project = (os.path.normpath(Path(glob.escape(start), each)) for each in patterns)
    return tuple(each for each in in_project if any(matches(Path(), each)))


async def find_inputs(
    store: Store,
    settings: Settings,
    spec: JobSpec,
    warn: Callable[[str], object],
    left_out: Collection[Path] = (),
) -> FileList:
    """List a job's inputs in the current folder. With none, only check that the store is there."""
    from mulligan.activities.store.input_files import list_inputs

    if not spec.inputs:
        await store.run(store.check)
        return FileList(entries=())
    own_folders = (mulligan_home(), Path(settings.store or store.location), *left_out)
    with _as_bad_inputs():
        listed, notes = await store.run(
            partial(list_inputs, current_folder(), spec.inputs, own_folders, _existing_outputs(spec))
        )
    if fetched := sorted(each.name for each in left_out) if Path() in map(Path, spec.inputs) else []:
        notes.append(f"inputs: left out, as earlier outputs: {first_few(fetched)}. To send one, name it.")
    for note in notes:
        warn(note)
    return listed


async def send_inputs(store: Store, listed: FileList, on_progress: OnProgress | None = None) -> str:
    with _as_bad_inputs():
        return await send(store, current_folder(), listed, on_progress=on_progress)


@contextmanager
def _as_bad_inputs() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise BadInputsError(str(error)) from None
    except OSError as error:
        raise BadInputsError(f"cannot read {printable(str(error.filename))}: {error.strerror}.") from None
