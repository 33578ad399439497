"""An attempt's folder: all that its supervisor and the agent share, but for the table of the node's memory.

Neither ever signals the other, so a reused pid can do no harm. The supervisor imports this module, so it
uses the standard library alone.
"""

import hashlib
import json
import os
import signal
import stat
import sys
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


def _draft(path: Path) -> Path:
    return path.with_name(f"{path.name}.draft")


def _overwrite(path: Path, content: bytes) -> None:
    """Write into the blocks that the file already has, which even a full disk allows."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(content)
        file.truncate()


def reserve(path: Path, size: int) -> None:
    """Take now the disk space that the next `write_json` will need."""
    _overwrite(_draft(path), bytes(size))


def write_json(path: Path, value: object) -> None:
    """Write a JSON file so that a reader sees the old content or the new, never a part."""
    _overwrite(_draft(path), json.dumps(value).encode())
    _draft(path).replace(path)


def write_lease(path: Path, until: float) -> None:
    """Write a lease, in place if the disk is full. Its width is fixed, so any mix of two is a number."""
    content = f"{until:24.3f}".encode()
    try:
        _overwrite(_draft(path), content)
        _draft(path).replace(path)
    except OSError:
        _overwrite(path, content)


def read_json(path: Path) -> Any:
    """Read a JSON file. Return None if there is no file, or a power cut emptied it."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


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


class AttemptDir:
    def __init__(self, path: Path, scratch_in: Path | None = None) -> None:
        self.path = path
        # From the agent: what to run, until when on the monotonic clock, and why to stop early.
        self.launch = path / "launch.json"
        self.lease = path / "lease.json"
        self.stop = path / "stop.json"
        # A time limit in place of the launch's, after the number of its change.
        self.time_limit = path / "time-limit.json"
        # Whether the end that is coming will be the job's last.
        self.verdict = path / "verdict.json"
        # What a pod or an image waits for, in words.
        self.held = path / "held.json"
        self.fetch = path / "fetch.json"
        # The agent makes this as files arrive. The supervisor removes it, and begins the start window again.
        self.fetch_progress = path / "fetch-progress"
        # The agent's own: the outcome, once the job's files are in the store.
        self.outcome = path / "outcome.json"
        # Until then, `unsent` keeps outputs from being cleaned up, and `keeping` says what holds them up.
        self.unsent = path / "unsent"
        self.keeping = path / "keeping.json"
        # Also the agent's: what the output patterns matched before the command began.
        self.before = path / "before.json"
        # The account and groups that a person's attempt was started with.
        self.user = path / "user.json"
        # A folder that the agent makes for its first question about the attempt's inside.
        self.asks = path / "asks"
        # From the supervisor. `started` exists before the command does, so nothing starts twice.
        self.started = path / "started.json"
        self.result = path / "result.json"
        self.coming_end = path / "coming-end.json"
        # It has had a SIGTERM, as when its machine or allocation ends.
        self.quitting = path / "quitting"
        self.errors = path / "supervisor.log"
        # The job's own.
        self.scratch = (scratch_in or path) / "work"
        # Its name begins with the scratch folder's, so the two are cleaned up together.
        self.stdin_folder = path / "work.stdin"
        self.value = path / "out" / "result.json"
        # The job asks for another attempt by making this file, as `scontrol requeue` does.
        self.requeue = path / "out" / "requeue"
        self.stop_terms = path / "out" / "stop-terms.json"
        # There if what copies a script's output could not write it, which the script may not have noticed.
        self.write_failed = path / "out" / "write-failed"
        # A FIFO that the supervisor holds open until it dies or has recorded the end.
        self.alive = path / "alive"

    @property
    def is_in_pack(self) -> bool:
        """Whether this is an index of a pack, whose lease and room it shares."""
        return self.lease.is_symlink()

    @property
    def room_key(self) -> bytes:
        """The key of its row in the table of the node's memory."""
        owner = self.lease.readlink().parent if self.is_in_pack else self.path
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
