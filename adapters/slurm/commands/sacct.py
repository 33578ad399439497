"""`sacct`. A job that has run also has a row for its script, as the step `batch`."""

import os
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from mulligan.adapters.slurm import times
from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import JobRow, own_user, states_in
from mulligan.adapters.slurm.commands.job_rows import Rows, ids_in
from mulligan.adapters.slurm.commands.tables import Column, fields_in, print_by_fields
from mulligan.adapters.slurm.flags import Flags
from mulligan.adapters.slurm.shown_job import uid_of
from mulligan.adapters.slurm.times import duration, stamp
from mulligan.client import InputError

_FLAGS = Flags(
    "accounts/A= allclusters/L allocations/X allusers/a brief/b clusters/M= delimiter= duplicates/D "
    "endtime/E= fields= format/o= helpformat/e jobs/j= local long/l name= noconvert nodelist/N= noheader/n "
    "parsable/p parsable2/P partition/r= starttime/S= state/s= truncate/T uid= units= user/u="
)
_SYNONYMS = {"fields": "format", "accounts": "account", "uid": "user"}
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES",
    "": "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode",
}
# Slurm has these, and Mulligan does not measure them.
_UNMEASURED = (
    "AdminComment AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize Constraints "
    "ConsumedEnergy ConsumedEnergyRaw Flags GID Group Layout MaxDiskRead MaxDiskWrite MaxPages MaxRSSNode "
    "MaxRSSTask MaxVMSize MaxVMSizeNode MinCPU Planned Priority Reservation Reserved SubmitLine Suspended "
    "SystemComment SystemCPU TRESUsageInAve TRESUsageOutTot UserCPU WCKey"
)


class AccountLine(NamedTuple):
    job: JobRow
    given: Mapping[str, str]
    is_step: bool = False

    @property
    def suffix(self) -> str:
        return ".batch" if self.is_step else ""

    @property
    def state(self) -> str:
        return "CANCELLED" if self.is_step and self.job.state == "TIMEOUT" else self.job.state

    @property
    def exit_code(self) -> str:
        return "0:15" if self.is_step and self.state == "CANCELLED" else "{}:{}".format(*self.job.exit_status)

    @property
    def peak(self) -> str:
        """The peak memory, which is on the step's line if there is one."""
        last = self.job.last if self.is_step or "allocations" in self.given else None
        return self.amount(last.peak_memory_bytes, "K") if last and last.peak_memory_bytes else ""

    @property
    def request(self) -> str:
        total = self.job.shown.mebibytes * self.job.node_count
        return self.amount(total << 20, "M" if "noconvert" in self.given else times.size(total)[-1])

    def amount(self, size: int, own_unit: str) -> str:
        unit = self.given.get("units", own_unit).upper()
        scaled = (size >> 10) / 1024 ** "KMGTP".index(unit)
        return f"{scaled:.2f}".removesuffix(".00") + unit

    @property
    def cpu_time(self) -> str:
        seconds = (self.job.last and self.job.last.cpu_seconds) or 0
        return f"{int(seconds // 60):02}:{seconds % 60:06.3f}" if 0 < seconds < 3600 else duration(seconds)


def _of_job(read: Callable[[JobRow], object]) -> Callable[[AccountLine], object]:
    return lambda line: "" if line.is_step else read(line.job)


def _resources(line: AccountLine) -> str:
    shown, gpus = line.job.shown, (line.job.spec.gpus if line.job.spec else 0) * line.job.node_count
    resources = shown.resources.replace(",mem", f",gres/gpu={gpus},mem") if gpus else shown.resources
    return resources if line.is_step else f"billing={shown.cpus},{resources}"


_COLUMNS: list[Column[AccountLine]] = [
    Column("Account", lambda line: line.job.account),
    Column("AllocCPUS", lambda line: line.job.shown.cpus),
    Column("AllocNodes", lambda line: line.job.node_count if line.job.last else 0),
    Column("AllocTRES", lambda line: _resources(line) if line.job.last else ""),
    Column("Cluster", lambda line: "mulligan"),
    Column("Comment", _of_job(lambda job: job.shown.settings.get("comment", "")), 14),
    Column("CPUTime", lambda line: duration(int(line.job.seconds) * line.job.shown.cpus)),
    Column("CPUTimeRAW", lambda line: int(line.job.seconds) * line.job.shown.cpus),
    Column("DerivedExitCode", _of_job(lambda job: "0:0"), 15),
    Column("Elapsed", lambda line: duration(line.job.seconds)),
    Column("ElapsedRaw", lambda line: int(line.job.seconds)),
    Column("Eligible", lambda line: stamp(line.job.submitted_at), 19),
    Column("End", lambda line: stamp(line.job.ended_at), 19),
    Column("ExitCode", lambda line: line.exit_code, 8),
    Column("JobID", lambda line: line.job.id + line.suffix, -12, may_be_cut=False),
    Column("JobIDRaw", lambda line: line.job.number + line.suffix, -12, may_be_cut=False),
    Column("JobName", lambda line: "batch" if line.is_step else line.job.name),
    Column("MaxRSS", lambda line: line.peak),
    Column("NCPUS", lambda line: line.job.shown.cpus),
    Column("NNodes", lambda line: line.job.node_count, 8),
    Column("NodeList", lambda line: line.job.nodes or "None assigned", 15),
    Column("NTasks", lambda line: 1 if line.is_step else "", 8),
    Column("Partition", _of_job(lambda job: job.partition)),
    Column("QOS", _of_job(lambda job: "normal")),
    Column("Reason", _of_job(lambda job: "None"), 22),
    Column("ReqCPUS", lambda line: line.job.shown.cpus, 8),
    Column("ReqMem", lambda line: "" if line.is_step else line.request),
    Column("ReqNodes", lambda line: line.job.node_count, 8),
    Column("ReqTRES", lambda line: "" if line.is_step else _resources(line)),
    Column("Restarts", _of_job(lambda job: job.shown.restarts), 8),
    Column("Start", lambda line: stamp(line.job.started_at, "None" if line.job.has_ended else "Unknown"), 19),
    Column("State", lambda line: line.state),
    Column("Submit", lambda line: stamp(line.job.submitted_at), 19),
    Column("Timelimit", _of_job(lambda job: duration(job.time_limit))),
    Column("TimelimitRaw", _of_job(lambda job: int(job.time_limit // 60) if job.time_limit else "UNLIMITED")),
    Column("TotalCPU", lambda line: line.cpu_time),
    Column("TRESUsageInMax", lambda line: line.peak and f"mem={line.peak}", 14),
    Column("TRESUsageInTot", lambda line: line.peak and f"mem={line.peak}", 14),
    Column("UID", _of_job(lambda job: uid_of(job.user)), 6),
    Column("User", _of_job(lambda job: job.user), 9),
    Column("WorkDir", _of_job(lambda job: job.shown.working_dir), 20),
    *(Column[AccountLine](name, lambda line: "") for name in _UNMEASURED.split()),
]


def main(words: list[str]) -> None:
    flags, others = _FLAGS.of_command(words)
    given = {_SYNONYMS.get(name, name): value for name, value in flags}
    if others:
        raise InputError(f"{others[0]}: give ids after --jobs.")
    if "helpformat" in given:
        print("\n".join(sorted(each.heading for each in _COLUMNS)))
        return
    if given.get("units", "K").upper() not in tuple("KMGTP"):
        raise InputError("--units: write K, M, G, T or P.")
    default = next(each for name, each in _FORMATS.items() if name in given or not name)
    formats = [value for name, value in flags if name in ("format", "fields")]
    columns = fields_in(",".join(formats) or os.environ.get("SACCT_FORMAT") or default, _COLUMNS)
    jobs = ",".join(value for name, value in flags if name == "jobs")
    steps = set(re.findall(r"\.(\w+)", jobs))
    lines = []
    for row in _rows(given, ids_in(re.sub(r"\.\w+", "", jobs))):
        if not steps:
            lines.append(AccountLine(row, given))
        has_step = row.attempts and row.state != "PENDING" and "allocations" not in given
        if has_step and (not steps or "batch" in steps):
            lines.append(AccountLine(row, given, is_step=True))
    print_by_fields(columns, lines, given)


def _rows(given: dict[str, str], ids: list[str]) -> list[JobRow]:
    """Select jobs as Slurm does: without ids, your own since midnight."""
    start = _moment(given, "starttime", "now-9999days" if ids else "today")
    end, states = _moment(given, "endtime", "now+9999days"), states_in(given.get("state", "all"))
    if not (ids or "allusers" in given or own_user() == "root"):
        given.setdefault("user", own_user())
    found = Rows(connect())
    return [
        row
        for row in (found.named(ids) if ids else found.listed(since=start, name=given.get("name", "")))
        if row.state in states
        and row.matches(given)
        and int(row.submitted_at) <= end
        and ("starttime" not in given or (row.ended_at or start) >= start)
    ]


def _moment(given: Mapping[str, str], name: str, default: str) -> float:
    try:
        return times.moment(given.get(name, default), datetime.now(), is_to_come=False).timestamp()
    except ValueError as error:
        raise InputError(f"--{name}: {error}") from None
