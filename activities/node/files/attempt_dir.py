"""An attempt's folder: all that its supervisor and the agent share, but for the table of the node's memory.

Neither ever signals the other, so a reused pid can do no harm. The supervisor imports this module, so it
uses the standard library alone.
"""

import hashlib
import io
import json
import os
import signal
import stat
import sys
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from mulligan.activities.node.files.container_files import Container

# What the agent sends its fork server: a folder's path, padded to this length.
REQUEST_BYTES = 4096
# No script sends this one to its own process group, and a process that does not expect it lives on.
WARNING_SIGNAL = signal.SIGURG


class Launch(TypedDict):
    # The init commands, and last the job's own.
    commands: list[list[str]]
    start_window: float
    env: dict[str, str]
    cwd: str
    umask: int
    memory: int
    time_limit: float | None
    grace_period: float
    cgroup_parent: str | None
    log_dir: str
    log_limit: int
    # The file that the job's own command reads as its standard input.
    stdin: NotRequired[str | None]
    # Whether to write a stream beside the log.
    keeps_stdout: NotRequired[bool]
    millicores: NotRequired[int]
    # The variables in `env` whose values the log must not show.
    secret_names: NotRequired[list[str]]
    # The uid, the gid and then any further groups.
    user: NotRequired[list[int] | None]
    # The soft resource limits, by their names in `prlimit`. None is no limit.
    ulimits: NotRequired[dict[str, int | None]]
    # False where Temporal is on this machine, and so sleeps whenever the machine does.
    lease_counts_sleep: NotRequired[bool]
    # The agent of a pilot. No other will follow it, and its jobs start elsewhere once it has gone.
    only_agent: NotRequired[int | None]
    # The commands wait until the agent has fetched the job's files.
    awaits_fetch: NotRequired[bool]
    # They run in this, and an empty command is its image's entry point.
    container: NotRequired[Container]
    # The table of the node's memory. For an attempt that may grow from `memory`, also its first row there.
    room_table: NotRequired[str]
    holding: NotRequired[list[Any] | None]
    # The most bytes that the scratch folder and these others may hold together. 0 is no limit.
    disk: NotRequired[int]
    scratch: NotRequired[str]
    also_on_disk: NotRequired[list[str]]
    # The account that may enter it, besides the agent's own and root.
    owner: NotRequired[str | None]
    # Whether the job's own command waits for a caller, and runs on its streams.
    is_interactive: NotRequired[bool]


class BatchedIndex(TypedDict):
    folder: str
    # Where its launch, and the launch's variables, differ from the batch's.
    changes: dict[str, Any]
    variables: dict[str, str]


class Batch(TypedDict):
    """Indices of a pack that one supervisor runs in turn, with no word from the agent between them."""

    launch: Launch
    indices: list[BatchedIndex]
    # How many of the pack's indices come before these.
    position: int
    # The bytes that their outcomes may take.
    room: int


class StopTerms(TypedDict):
    """How a job wishes to be stopped. It writes this itself, so nothing in it is trusted."""

    # A process that gets the warning signal so many seconds before its time limit, or a drain's SIGTERM.
    listener: int
    notice: int
    # Whether it would tell another program of its end, and so must not notice one that is retried.
    tells_its_end: bool
    # A command for afterwards. It gets the ending, the exit code, and `last` if no attempt is to follow.
    epilog: list[str]


class ComingEnd(TypedDict):
    ending: str
    exit_code: int
    peak_memory: int
    stderr_tail: str
    # Whether the supervisor waits to hear if another attempt would follow.
    wants_verdict: bool


class FetchState(TypedDict):
    # `done`, `waiting`, or the ending that the attempt is to have.
    state: str
    message: str | None


class DiskUse(TypedDict):
    """The disk's part in an end: the attempt outgrew its own, or filled the node's, or others did.

    With `nearby` the disk was seen full, and no write of the attempt is known to have met that. With
    `reported` it was not, and only the command said so.
    """

    cause: Literal["outgrew", "filled", "suffered", "nearby", "reported"]
    measure: Literal["bytes", "inodes"]
    taken: int


class SupervisorResult(TypedDict):
    format: int
    ending: str
    exit_code: int | None
    peak_memory: int | None
    enforcement: str | None
    stderr_tail: str
    message: str | None
    started_at: float | None
    finished_at: float
    cpu_seconds: NotRequired[float]
    was_entered: NotRequired[bool]
    mean_booking: NotRequired[int | None]
    paused_seconds: NotRequired[float]
    # Its standard error has its runtime's report that it ran out of memory.
    reports_oom: NotRequired[bool]
    # The job's result file holds one of the secrets that it was given.
    leaks_secret: NotRequired[bool]
    boot_id: NotRequired[str]
    disk_use: NotRequired[DiskUse]


def _draft(path: Path) -> str:
    return f"{path}.draft"


def _overwrite(path: Path | str, content: bytes) -> None:
    """Write into the blocks that the file already has, which even a full disk allows."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        written = 0
        while written < len(content):
            written += os.write(file, content[written:])
        if os.fstat(file).st_size > written:
            os.ftruncate(file, written)
    finally:
        os.close(file)


def reserve(path: Path, size: int) -> None:
    """Take now the disk space that the next `write_json` will need."""
    _overwrite(_draft(path), bytes(size))


def move_reserve(source: Path, path: Path) -> None:
    """Give the next `write_json` of a path the space that was taken for another."""
    os.replace(_draft(source), _draft(path))  # noqa: PTH105


def write_json(path: Path, value: object) -> None:
    """Write a JSON file so that a reader sees the old content or the new, never a part."""
    _overwrite(_draft(path), json.dumps(value).encode())
    os.replace(_draft(path), path)  # noqa: PTH105


def write_lease(path: Path, until: float) -> None:
    """Write a lease, in place if the disk is full. Its width is fixed, so any mix of two is a number."""
    content = f"{until:24.3f}".encode()
    try:
        _overwrite(_draft(path), content)
        os.replace(_draft(path), path)  # noqa: PTH105
    except OSError:
        _overwrite(path, content)


def read_json(path: Path) -> Any:
    """Read a JSON file. Return None if there is no file, or a power cut emptied it."""
    try:
        with io.FileIO(path) as file:
            return json.loads(file.read())
    except (FileNotFoundError, ValueError):
        return None


@cache
def boot_id() -> str:
    """Return a text that changes when the machine restarts, or on macOS an empty one."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip() if sys.platform == "linux" else ""


def read_jobs_file(path: Path, most: int) -> bytes:
    """Read a file that a job made, following no link, since the job may have fewer rights than we do."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return b""
    try:
        found, owner = os.fstat(descriptor), path.parent.stat().st_uid
        if not stat.S_ISREG(found.st_mode):
            raise OSError(0, "it is not a plain file")
        # It could be a hard link to a key.
        if owner not in (os.geteuid(), found.st_uid) and not found.st_mode & stat.S_IROTH:
            raise OSError(0, "it is another user's private file")
        return os.read(descriptor, most)
    finally:
        os.close(descriptor)


class _File:
    """A path in an attempt's folder. It is made when first asked for, as most never are."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set_name__(self, owner: type, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, folder: "AttemptDir", owner: type) -> Path:
        path = vars(folder)[self._attribute] = folder.path / self._name
        return path


class AttemptDir:
    # From the agent: what to run, until when on the monotonic clock, and why to stop early.
    launch = _File("launch.json")
    lease = _File("lease.json")
    stop = _File("stop.json")
    # A time limit in place of the launch's, after the number of its change.
    time_limit = _File("time-limit.json")
    # Whether the end that is coming will be the job's last.
    verdict = _File("verdict.json")
    # What a pod or an image waits for, in words.
    held = _File("held.json")
    fetch = _File("fetch.json")
    # The agent makes this as files arrive. The supervisor removes it, and begins the start window again.
    fetch_progress = _File("fetch-progress")
    # The agent's own: the outcome, once the job's files are in the store.
    outcome = _File("outcome.json")
    # Until then, `unsent` keeps outputs from being cleaned up, and `keeping` says what holds them up.
    unsent = _File("unsent")
    keeping = _File("keeping.json")
    # Also the agent's: what the output patterns matched before the command began.
    before = _File("before.json")
    # The account and groups that a person's attempt was started with.
    user = _File("user.json")
    # A folder that the agent makes for its first question about the attempt's inside.
    asks = _File("asks")
    # From the supervisor. `started` exists before the command does, so nothing starts twice.
    started = _File("started.json")
    result = _File("result.json")
    coming_end = _File("coming-end.json")
    # It has had a SIGTERM, as when its machine or allocation ends.
    quitting = _File("quitting")
    errors = _File("supervisor.log")
    # The job's own.
    scratch = _File("work")
    # Its name begins with the scratch folder's, so the two are cleaned up together.
    stdin_folder = _File("work.stdin")
    value = _File("out/result.json")
    # The job asks for another attempt by making this file, as `scontrol requeue` does.
    requeue = _File("out/requeue")
    stop_terms = _File("out/stop-terms.json")
    # There if what copies a script's output could not write it, which the script may not have noticed.
    write_failed = _File("out/write-failed")
    # A FIFO that the supervisor holds open until it dies or has recorded the end.
    alive = _File("alive")

    def __init__(self, path: Path, scratch_in: Path | None = None) -> None:
        self.path = path
        if scratch_in:
            self.scratch = scratch_in / "work"

    @cached_property
    def pack(self) -> "PackDir | None":
        """The folder of the pack whose lease and room this index shares. Ask only once it has begun."""
        try:
            return PackDir(self.lease.readlink().parent)
        except OSError:
            return None

    def join(self, pack: "PackDir", *, shares_supervisor: bool = False) -> None:
        """Make this an index of a pack. The link to its supervisor comes last, as that shows it begun."""
        links = {self.lease: pack.lease, self.time_limit: pack.time_limit}
        if shares_supervisor:
            links[self.alive] = pack.alive
        for link, target in links.items():
            try:
                link.symlink_to(target)
            except FileExistsError:
                link.unlink()
                link.symlink_to(target)
        self.pack = pack

    def reason_to_stop(self) -> str | None:
        """Return the ending that the attempt, or else its pack, was told to have."""
        reason: str | None = read_json(self.stop) or (read_json(self.pack.stop) if self.pack else None)
        return reason

    @property
    def room_key(self) -> bytes:
        """The key of its row in the table of the node's memory."""
        owner = (self.pack or self).path
        return hashlib.blake2s(os.fsencode("/".join(owner.parts[-2:])), digest_size=16).digest()

    def work_folders(self) -> list[Path]:
        """List the scratch folder and those that go with it. On a pilot they are in two places."""
        places = dict.fromkeys((self.scratch.parent, self.path))
        return [each for place in places for each in place.glob(f"{self.scratch.name}*")]

    def script(self, position: int) -> Path:
        """Return the file for a `#!` command. It is outside the scratch folder, so no output matches it."""
        return self.path / f"script-{position}"

    def restore(self) -> None:
        """Make a removed folder again, to record the end in, unless the node's own folder has gone too."""
        if not self.path.exists():
            job = self.path.parent
            for folder in (job.parent, job, self.path):
                folder.mkdir(exist_ok=True)


class PackDir(AttemptDir):
    """The folder of a pack's attempt. Each index has its own besides."""

    # From the agent: what to run next, and that no further index is to begin.
    batch = _File("batch.json")
    closed = _File("closed")
    # From a batch's supervisor, until it has removed the cgroup that this names.
    cgroup = _File("cgroup.json")
    _journal = _File("begun")

    def count_begun(self) -> int:
        """Count the indices that have begun, so that one whose folder is removed is not repeated."""
        try:
            return self._journal.stat().st_size
        except FileNotFoundError:
            return 0

    def note_begun(self, count: int) -> None:
        """Keep the count as a file's size, which changes all at once and takes no space."""
        journal = os.open(self._journal, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.ftruncate(journal, count)
        finally:
            os.close(journal)
