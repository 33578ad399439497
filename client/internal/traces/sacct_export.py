"""Reads `sacct`'s export, where a job's row has its request and its steps' rows have its memory."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mulligan.client.internal.traces import sacct_cells
from mulligan.client.internal.traces.sacct_cells import size, tres, whole
from mulligan.client.internal.traces.sacct_lines import sacct_lines
from mulligan.client.internal.traces.sacct_steps import Step, is_peak_a_guess, peak_of
from mulligan.client.internal.traces.sacct_templates import CATCH_ALLS, template_of
from mulligan.client.internal.traces.trace_rows import NO_PEAK, NO_REQUEST, Trace, missing_measure, trace_of
from mulligan.client.internal.traces.trace_table import Line, TraceTable
from mulligan.client.internal.traces.trace_totals import has_total_label
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from mulligan.engine.words import count

COMMAND = (
    "sacct --parsable2 --duplicates --starttime now-30days --format JobID,State,Start,ElapsedRaw,ReqMem,"
    "AllocTRES,MaxRSS,NTasks,TRESUsageInTot,JobName,SubmitLine > jobs.txt"
)
_FIX = f"Export the jobs with: {COMMAND}"
_REQUESTS = ("ReqMem", "AllocTRES", "ReqTRES")
# An export needs one column of each group.
_NEEDED = (
    ("JobID", "JobIDRaw"),
    ("JobName",),
    ("State",),
    ("MaxRSS", "TRESUsageInTot"),
    ("ElapsedRaw", "Elapsed"),
)
_CPUS, _NODES = ("alloccpus", "ncpus", "reqcpus"), ("nnodes", "allocnodes")
_OWN = {name.lower() for group in (*_NEEDED, _REQUESTS) for name in group}
COLUMNS = (*sorted(_OWN), *_CPUS, *_NODES, "ntasks", "start", "cluster", "comment", "submitline")
_FIXED_WIDTH = re.compile(r"\b(JobID|JobName|MaxRSS)\b.*\n-+ -+[ -]*\r?$", re.MULTILINE | re.IGNORECASE)
_STATE = re.compile(r"(?:^|[| ])(COMPLETED|FAILED|CANCELLED|RUNNING|PENDING|TIMEOUT)(?:[| +]|\r?$)", re.M)
_MEMORY_IN, _CPUS_IN, _NODES_IN = tres("mem", size), tres("cpu", whole), tres("node", whole)


def is_export(columns: list[str]) -> bool:
    return len(_OWN.intersection(columns)) >= 2


def refuse_other_forms(file: str, beginning: str) -> None:
    """Raise an error if a file with no header that we know is `sacct`'s output in another form."""
    if _FIXED_WIDTH.search(beginning):
        raise InputError(f"{file}: this is sacct's fixed-width form, which cuts values short. {_FIX}")
    if _STATE.search(beginning):
        raise InputError(f"{file}: this looks like sacct's output with no header to name its columns. {_FIX}")


def read_export(table: TraceTable, requested: int | None) -> Trace:
    for group in _NEEDED if requested else (*_NEEDED, _REQUESTS):
        if not any(name.lower() in table.columns for name in group):
            raise InputError(f"{table.place}: the column {group[0]} is missing. {_FIX}")
    return _ExportReader(table, requested).read()


class _Run(NamedTuple):
    """One run of a job. A job that was requeued has several."""

    state: str
    # Its peak is yet to be found, and its cpus are 0 if unknown.
    row: Row
    # 0 if unknown.
    nodes: int
    is_per_node: bool


@dataclass
class _Job:
    runs: list[_Run] = field(default_factory=list)
    # Each step, with the position of the run whose row was the last above it.
    steps: list[tuple[Step, int]] = field(default_factory=list)

    def runs_with_steps(self) -> Iterator[tuple[_Run, list[Step]]]:
        """Match steps to runs by their starts if there are any, since the rows may have been sorted."""
        starts = [(run.row.start, at) for at, run in enumerate(self.runs) if run.row.start is not None]
        by_run: dict[int, set[Step]] = defaultdict(set)
        for step, above in self.steps:
            earlier = [each for each in starts if step.start is not None and each[0] <= step.start]
            by_run[max(earlier)[1] if earlier else above].add(step)
        return ((run, list(by_run[at])) for at, run in enumerate(self.runs))


class _ExportReader:
    def __init__(self, table: TraceTable, requested: int | None) -> None:
        self._table, self._requested = table, requested
        self._id = "jobid" if "jobid" in table.columns else "jobidraw"
        self._jobs: dict[tuple[str, str], _Job] = defaultdict(_Job)
        self._skipped: list[str] = []
        # How many of the replayed jobs each warning is about.
        self._doubts: Counter[str] = Counter()
        self._why_no_starts = ""

    def read(self) -> Trace:
        for line in sacct_lines(self._table, self._id):
            self._take(line)
        entries = [entry for job in self._jobs.values() for entry in self._entries(job)]
        if not any(isinstance(each, Row) for each in entries):
            self._explain_no_rows(entries)
        warnings = [
            f"{self._table.place}: {count(jobs, 'job')} {doubt}" for doubt, jobs in self._doubts.items()
        ]
        return self._in_order_of_start(trace_of([*entries, *self._skipped], warnings))

    def _explain_no_rows(self, reasons: list[Row | str]) -> None:
        """Raise an error if the export, and not the state of its jobs, is why none can be replayed."""
        place = self._table.place
        if NO_PEAK in reasons and any(job.steps for job in self._jobs.values()):
            raise InputError(
                f"{place}: no job that completed has a MaxRSS. Export longer jobs, "
                "or check that the cluster's JobAcctGatherType measures memory."
            )
        if NO_PEAK in reasons:
            raise InputError(
                f"{place}: the export has no steps, and only those have a MaxRSS. "
                f"Leave out -X and --allocations. {_FIX}"
            )
        if NO_REQUEST in reasons:
            raise InputError(f"{place}: no job says what memory it asked for. Give one with --requested.")

    def _take(self, line: Line) -> None:
        if not line.cells:
            raise InputError(f"{line.place}: the row has more cells than the header. {_FIX}")
        if not sacct_cells.JOB_ID.fullmatch(line.cells.get(self._id, "")) and has_total_label(line):
            self._skipped.append("a total")
            return
        if cut := [column for column in self._table.columns if column in _OWN and column not in line.cells]:
            raise InputError(f"{line.place}: the row ends before its {cut[0]}. {_FIX}")
        job_id, step_name = line.read(self._id, sacct_cells.job_and_step)
        job = self._jobs[line.cells.get("cluster", ""), job_id]
        step = self._step(line, step_name)
        # A spreadsheet saves the step 12.0 as 12, but only a step is measured.
        is_step = bool(step_name or step.tasks or step.total or line.cells.get("maxrss"))
        # Some scripts fold a job's steps into its own row.
        is_folded = not step_name and not job.runs and bool(line.cells.get("reqmem"))
        if is_folded or not is_step:
            if (run := self._run(line, step)) in job.runs:
                self._skipped.append("a duplicate")
            else:
                job.runs.append(run)
        if is_step:
            job.steps.append((step, max(len(job.runs) - 1, 0)))

    def _step(self, line: Line, name: str) -> Step:
        has_seconds = "elapsedraw" in line.cells
        return Step(
            name or "0",
            line.read("state", sacct_cells.state),
            self._start(line),
            line.read("elapsedraw", whole) if has_seconds else line.read("elapsed", sacct_cells.elapsed),
            largest=_first(line, size, "maxrss"),
            total=_first(line, _MEMORY_IN, "tresusageintot"),
            tasks=_first(line, whole, "ntasks"),
        )

    def _run(self, line: Line, times: Step) -> _Run:
        cpus = _first(line, _CPUS_IN, "alloctres") or _first(line, whole, *_CPUS)
        nodes = _first(line, _NODES_IN, "alloctres") or _first(line, whole, *_NODES)
        # What a job was given comes first: under --mem=0 or --exclusive it is more than ReqMem says.
        request = (
            _first(line, _MEMORY_IN, "alloctres")
            or _first(line, lambda text: sacct_cells.request(text, cpus=cpus, nodes=nodes), "reqmem")
            or _first(line, _MEMORY_IN, "reqtres")
            or self._requested
        )
        template = template_of(*(line.cells.get(each, "") for each in ("jobname", "comment", "submitline")))
        row = Row(template, request or 0, 0, times.seconds, times.start, cpus)
        return _Run(times.state, row, nodes, is_per_node=line.cells.get("reqmem", "").endswith("n"))

    def _start(self, line: Line) -> float | None:
        try:
            return sacct_cells.start(line.cells.get("start", ""))
        except ValueError as error:
            self._why_no_starts = self._why_no_starts or f"{line.place}: start: {error}"
            return None

    def _entries(self, job: _Job) -> Iterator[Row | str]:
        """Yield each run's row, or why it is skipped."""
        if not job.runs:
            yield "steps but no job"
        for run, steps in job.runs_with_steps():
            row = run.row._replace(peak=peak_of(steps, run.row.request), cpus=run.row.cpus or 1)
            if run.state != "COMPLETED":
                yield f"the state {run.state}"
            elif any(step.state == "OUT_OF_MEMORY" for step in steps):
                yield "a step that ran out of memory"
            elif reason := missing_measure(row):
                yield reason
            elif run.nodes > 1 and not any(step.is_of_srun and step.peak for step in steps):
                yield "only one of its nodes measured"
            else:
                self._doubts.update(_doubts_about(run, steps))
                yield row

    def _in_order_of_start(self, trace: Trace) -> Trace:
        starts = [row.start for row in trace.rows if row.start is not None]
        if len(starts) == len(trace.rows):
            first = min(starts, default=0)
            rows = [row._replace(start=at - first) for row, at in zip(trace.rows, starts, strict=True)]
            return trace._replace(rows=sorted(rows, key=lambda row: row.start or 0))
        if "start" in self._table.columns:
            why = self._why_no_starts or f"{self._table.place}: start: a job that completed has none."
            trace.warnings.append(f"{why} The column is ignored.")
        return trace._replace(rows=[row._replace(start=None) for row in trace.rows])


def _first(line: Line, parse: Callable[[str], int], *columns: str) -> int:
    """Return the first value in these columns that is not 0, or else 0."""
    return next(filter(None, (line.read(each, parse) for each in columns if line.cells.get(each))), 0)


def _doubts_about(run: _Run, steps: list[Step]) -> Iterator[str]:
    if run.nodes > 1:
        yield "ran on several nodes. Such a job is replayed as one, with the memory of all its nodes."
    if run.is_per_node and not run.nodes and any(step.is_of_srun and step.tasks != 1 for step in steps):
        yield f"may have a wrong request, since ReqMem is per node and NNodes is missing. {_FIX}"
    if is_peak_a_guess(steps, has_one_cpu=run.row.cpus == 1):
        yield f"may have a wrong peak, since MaxRSS is that of one task in one step. {_FIX}"
    if run.row.template in CATCH_ALLS:
        yield (
            f"went into the one template {run.row.template} for want of a name, so learning may save "
            "less. SubmitLine in sacct's --format tells rules and --wrap commands apart."
        )
