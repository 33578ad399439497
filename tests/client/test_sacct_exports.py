"""The files in traces/sacct are exports of the same jobs by Slurm 22.05, with paths shortened."""

import csv
import io
from pathlib import Path

import pytest

from mulligan.client.internal.traces.sacct_export import COMMAND
from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from support.specs import GI, MI

KI = 1024
EXPORTS = Path(__file__).parent / "traces/sacct"
REAL = (EXPORTS / "documented.txt").read_text()
# Without the rows that hold a line break or a `|`, so that a test can cut it into cells.
CELLS = [
    row for line in REAL.splitlines() if len(row := line.split("|")) == 11 and row[0][:2] not in ("34", "35")
]
HEADER = "JobID|JobName|State|ReqMem|MaxRSS|ElapsedRaw|AllocCPUS|NNodes|NTasks\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "jobs.txt").write_bytes(text.encode())
        return read_trace(str(tmp_path / "jobs.txt"), **options)

    return read


def job(name="a", request="4G", peak="1G", number="1"):
    return f"{number}|{name}|COMPLETED|{request}||60|4|1|\n{number}.batch|batch|COMPLETED||{peak}|60|4|1|1\n"


def piped(rows, end=""):
    return "".join("|".join(row) + end + "\n" for row in rows)


def saved(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def test_the_manual_gives_the_command_that_errors_give():
    assert f"```sh\n{COMMAND}\n```" in (Path(__file__).parents[2] / "docs/retries.md").read_text()
    assert REAL.partition("\n")[0].replace("|", ",") in COMMAND.split()


@pytest.mark.parametrize(
    "row",
    [
        Row("align", 400 * MI, 111976 * KI, 4, 0, 2),
        Row("percpu", 300 * MI, (10736 + 130956) * KI, 7, 0, 2),
        Row("together", 400 * MI, (19896 + 79724 + 89952) * KI, 5, 0, 2),
        Row("tasks", 400 * MI, (10588 + 177660) * KI, 5, 0, 3),
        Row("nodes", 600 * MI, (10944 + 237116) * KI, 5, 0, 4),
        Row("array", 100 * MI, 40468 * KI, 3, 0),
        Row("het", 200 * MI, 100412 * KI, 3, 30),
        Row("again", 100 * MI, 50640 * KI, 3, 40),
        Row("direct", 100 * MI, 33636 * KI, 3, 30),
        Row("whole", 4 * GI, 30204 * KI, 3, 75),
        Row("a|b `c", 100 * MI, 30104 * KI, 3, 0),
        Row("two\nlines", 50 * MI, 3480 * KI, 2, 76),
        Row("nf-QC_TRIM", 100 * MI, 30296 * KI, 4, 3),
        Row("align_reads", 500 * MI, (136180 + 166180) * KI, 7, 76),
    ],
    ids=lambda row: row.template,
)
def test_a_job_has_its_own_request_and_the_peak_of_the_steps_that_ran_at_once(read, row):
    assert row in read(REAL).rows


def test_jobs_are_in_order_of_start_and_those_that_did_not_complete_are_counted_by_state(read):
    trace = read(REAL)
    states = ("CANCELLED", "FAILED", "OUT_OF_MEMORY", "PENDING", "REQUEUED", "TIMEOUT")
    assert (len(trace.rows), trace.skipped_rows) == (21, {f"the state {each}": 1 for each in states})
    assert trace.rows == sorted(trace.rows, key=lambda row: row.start)
    [warning] = trace.warnings
    assert "1 job ran on several nodes" in warning


def test_sizes_without_units_are_bytes(read):
    assert read((EXPORTS / "noconvert.txt").read_text()) == read(REAL)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + piped(CELLS).replace("\n", "\r\n"),
        piped(CELLS, end="|"),
        piped(row[::-1] for row in [[each.upper() for each in CELLS[0]], *CELLS[1:]]),
        piped([CELLS[0], *CELLS[:0:-1]]),
        "$ sacct\n" + piped(CELLS),
        saved(CELLS),
        saved(CELLS, delimiter="|", quoting=csv.QUOTE_ALL),
        saved([[row[0].removesuffix(".0").replace(".1", ",1"), *row[1:]] for row in CELLS], delimiter=";"),
    ],
    ids=["bom and crlf", "parsable", "other columns", "sorted", "title", "csv", "quoted", "ids as numbers"],
)
def test_an_export_as_people_save_it_gives_the_same_jobs(read, text):
    trace, clean = read(text), read(piped(CELLS))
    assert (sorted(trace.rows), trace.skipped_rows) == (sorted(clean.rows), clean.skipped_rows)


def test_exports_that_overlap_count_each_job_once(read):
    twice = read(REAL + REAL)
    assert (twice.rows, twice.skipped_rows["a duplicate"]) == (read(REAL).rows, 27)


@pytest.mark.parametrize("name", ["a|b|c", '"a', 'a "b", c', "COMPLETED|4"])
def test_a_name_may_hold_anything(read, name):
    assert read(HEADER + job(name)).rows == [Row(name, 4 * GI, GI, 60, cpus=4)]


def test_a_name_that_a_spreadsheet_cut_in_two_is_mended(read):
    rows = [line.split("|") for line in REAL.splitlines() if line.startswith(("JobID", "20"))]
    assert [row.template for row in read(saved(rows, delimiter=";")).rows] == ["a|b `c"]


@pytest.mark.parametrize(
    ("written", "request_bytes"),
    [
        ("4G", 4 * GI),
        ("4000M", 4000 * MI),
        ("4000Mn", 8000 * MI),
        ("2Gc", 8 * GI),
        ("1.50G", 1536 * MI),
        ("0?", 7 * GI),
        ("0n", 7 * GI),
        ("", 7 * GI),
    ],
)
def test_a_request_is_that_of_the_whole_job(read, written, request_bytes):
    text = f"{HEADER}1|a|COMPLETED|{written}||60|4|2|\n1.0|a|COMPLETED|{written}|0.25G|60|4|2|4"
    assert read(text, requested=7 * GI).rows == [Row("a", request_bytes, GI, 60, cpus=4)]


def test_the_memory_that_a_job_was_given_counts_before_what_it_asked_for(read):
    text = "JobID|JobName|State|ReqMem|AllocTRES|MaxRSS|Elapsed\n1|a|COMPLETED|1G|cpu=8,mem=64G,node=1||1-02:03:04\n1.batch|batch|COMPLETED|||1G|03:04"
    assert read(text).rows == [Row("a", 64 * GI, GI, 93784, cpus=8)]


def test_a_sum_of_peaks_stops_at_the_request_but_a_measured_peak_does_not(read):
    step = "1.0|a|COMPLETED||3G|60|4|1|1\n"
    assert read(HEADER + job(peak="3G") + step).rows[0].peak == 4 * GI
    assert read(HEADER + job(peak="5G") + step).rows[0].peak == 5 * GI


def test_a_peak_on_the_jobs_own_row_is_read(read):
    assert read(HEADER + "1|a|COMPLETED|4G|1G|60|1|1|").rows == [Row("a", 4 * GI, GI, 60)]


def test_a_requeued_job_without_starts_keeps_each_runs_steps_apart(read):
    trace = read(HEADER + job(peak="3G").replace("COMPLETED", "NODE_FAIL") + job())
    assert ([row.peak for row in trace.rows], trace.skipped_rows) == ([GI], {"the state NODE_FAIL": 1})


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (job(request="0?"), "no request"),
        (job(peak="0"), "no peak"),
        (job().replace("|60|", "|0|"), "no run time"),
        (job() + "1.0|a|OUT_OF_MEMORY||1G|1|4|1|1", "a step that ran out of memory"),
        (job().replace("|4|1|\n", "|4|2|\n"), "only one of its nodes measured"),
        ("1.batch|batch|COMPLETED||1G|60|4|1|1", "steps but no job"),
        ("Total|||||120|||", "a total"),
    ],
)
def test_a_job_whose_figures_would_mislead_is_skipped_and_counted(read, rows, reason):
    trace = read(HEADER + job(number="9") + rows)
    assert (len(trace.rows), trace.skipped_rows) == (1, {reason: 1})


def test_an_export_with_few_columns_says_what_was_guessed(read):
    said = "\n".join(read((EXPORTS / "fewest_columns.txt").read_text()).warnings)
    assert "10 jobs may have a wrong peak" in said
    assert "2 jobs went into the one template wrap" in said
    assert "2 jobs went into the one template snakemake" in said


def test_a_request_per_node_without_a_count_of_nodes_is_doubted(read):
    text = (HEADER + job(request="4Gn") + "1.0|a|COMPLETED||1G|60|4|2|4").replace("NNodes", "Priority")
    assert "NNodes is missing" in read(text).warnings[0]


@pytest.mark.parametrize(
    ("start", "starts"), [("1767261660", [0, 60]), ("None", [None] * 2), ("Ystday 09:00", [None] * 2)]
)
def test_starts_are_ignored_with_a_warning_unless_every_job_has_one(read, start, starts):
    trace = read(
        f"JobID|JobName|State|ReqMem|MaxRSS|ElapsedRaw|NTasks|Start\n1|a|COMPLETED|2G|1G|5|1|2026-01-01T10:00:00\n2|a|COMPLETED|2G|1G|5|1|{start}"
    )
    assert ([row.start for row in trace.rows], len(trace.warnings)) == (starts, starts[0] is None)


def test_jobs_of_one_kind_share_a_template_whatever_they_are_called(read):
    run = "1f2bbb5e-81ad-4306-9e96-7b9adaa1709c"
    names = [
        f"{run}|rule_bwa_mem_wildcards_s1|",
        f"night_{run}||sbatch --comment rule_bwa_mem -p main",
        "snakejob.bwa_mem.12.sh||",
        "wrap||sbatch --wrap ./fit 1 | gzip",
        "wrap||sbatch --wrap ./fit 2 | gzip",
        "wrap||sbatch --wrap ./plot",
    ]
    text = "JobID|State|ReqMem|MaxRSS|ElapsedRaw|JobName|Comment|SubmitLine\n" + "".join(
        f"{number}|COMPLETED|2G|1G|5|{name}\n" for number, name in enumerate(names)
    )
    *rules, fit, fit_again, plot = (row.template for row in read(text).rows)
    assert rules == ["bwa_mem"] * 3
    assert fit == fit_again != plot


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (piped(row for row in CELLS if "." not in row[0]), "Leave out -X"),
        (piped(CELLS[1:]), "no header"),
        (
            "JobID           JobName      State \n------------ ---------- ---------- \n13                align  COMPLETED \n",
            "fixed-width",
        ),
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", ":1: the column MaxRSS is missing"),
        (HEADER + job() + "2|a|COMPL", ":4: the row ends before its reqmem"),
        (HEADER + job(peak="1G|1G"), ":3: the row has more cells"),
    ],
)
def test_an_export_that_cannot_be_read_is_refused_with_the_right_command(read, text, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(text)
    assert COMMAND in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEADER + job(peak="lots"), ":3: maxrss: 'lots' is not a size"),
        (HEADER + job(request="4000"), ":2: reqmem: no job runs in 4000 bytes"),
        (HEADER.replace("AllocCPUS", "Priority") + job(request="2Gc"), "Add AllocCPUS"),
        (HEADER + job(request="0n"), "--requested"),
        (HEADER + job(peak=""), "JobAcctGatherType"),
    ],
)
def test_a_value_that_cannot_be_used_is_named_with_its_fix(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)
