import pytest

from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row, replay
from support.specs import GI, MI

HEADER = "template,requested_bytes,peak_bytes,seconds\n"
CLEAN = HEADER + "QC:TRIM,4294967296,536870912,63\nÉTAPE,2147483648,1610612736,0.345\n"
ROWS = [Row("QC:TRIM", 4 * GI, 512 * MI, 63), Row("ÉTAPE", 2 * GI, 1536 * MI, 0.345)]
NEXTFLOW = "task_id\tname\tstatus\tsubmit\trealtime\tmemory\tpeak_rss\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_trace(str(tmp_path / "t.csv"), **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", ").replace("\n", "\n,,,\n"),
        'Seconds,Note,Template,Peak_Bytes,Requested_Bytes\n63,"a, b","QC:TRIM",512Mi,4 GB\n0.345,,ÉTAPE,1.610612736E+09,2Gi',
        NEXTFLOW
        + "2\tÉTAPE\tCACHED\t2026-01-01 10:00:02.000\t345ms\t2 GB\t1.5 GB\n1\tQC:TRIM (a (1))\tCOMPLETED\t2026-01-01 10:00:01.000\t1m 3s\t4 GB\t512 MB\n",
        NEXTFLOW
        + "1\tQC:TRIM (1)\tCOMPLETED\t1767261601000\t63000\t4294967296\t536870912\n2\tÉTAPE\tCOMPLETED\t1767261602000\t345\t2147483648\t1610612736\n",
        'Run "3, of March\n"Seconds; and peaks\n,,,\n\n' + CLEAN,
        "sep=:\n" + CLEAN.replace("QC:TRIM", '"QC:TRIM"').replace(",", ":"),
        CLEAN.replace(HEADER, "Template,Requested Bytes,peakBytes, SECONDS \n"),
        CLEAN.replace(",", ";")
        .replace(".", ",")
        .replace("536870912", "536.870.912")
        .replace("4294967296", "4\xa0294 967 296"),
        CLEAN.replace("0.345", '"0,345"').replace("1610612736", '"1,5 GB"'),
        "name,tag,memory,realtime,peak_rss\nQC:TRIM (x,y, z),x,y, z,4 GB,1m 3s,512 MB\nÉTAPE,-,2 GB,345ms,1.5 GB",
        "process,tag,memory,realtime,peak_rss\nQC:TRIM,x,y,4 GB,1m 3s,512 MB\nÉTAPE,-,2 GB,345ms,1.5 GB",
    ],
    ids=[
        "clean",
        "bom and crlf",
        "semicolons",
        "spaces and empty rows",
        "other columns and units",
        "nextflow",
        "nextflow raw",
        "titles",
        "sep line",
        "spaced header",
        "decimal commas",
        "quoted decimal commas",
        "separator in name and tag",
        "separator in tag",
    ],
)
def test_a_trace_as_people_save_it_gives_the_same_rows(read, text):
    trace = read(text)
    assert ([row._replace(start=None) for row in trace.rows], trace.skipped, trace.warnings) == (ROWS, 0, [])


def test_tasks_that_failed_or_were_not_measured_are_skipped_and_counted(read):
    text = "name\tstatus\trealtime\tpeak_rss\nA\tFAILED\t1s\t1 GB\nA\tCOMPLETED\t0ms\t0\nA\tCOMPLETED\t1s\t-\nA\tCOMPLETED\t1s\t1 GB\n"
    trace = read(text + "A\tCOMPLETED\t0ms\t1 GB\nA\tb\tCOMPLETED\t1s\t1 GB", requested=2 * GI)
    assert (trace.rows, trace.skipped) == ([Row("A", 2 * GI, GI, 1)], 5)
    assert trace.skipped_rows == {
        "no peak": 2,
        "an unfinished task": 1,
        "no run time": 1,
        "more cells than the header": 1,
    }


@pytest.mark.parametrize(
    ("separator", "cells", "seconds"),
    [
        (";", ["1,234", "5"], 1.234),
        (";", ["1.234", "5"], 1.234),
        (";", ["1.234", "5,5"], 1234),
        ("\t", ["1,234", "5,5"], 1.234),
        ("\t", ["1,234", "5.5"], 1234),
    ],
)
def test_a_number_that_reads_two_ways_follows_the_rest_of_its_file(read, separator, cells, seconds):
    text = HEADER.replace(",", separator) + "\n".join(
        separator.join(["a", "1Gi", "1Mi", each]) for each in cells
    )
    assert read(text).rows[0].seconds == seconds


def test_starts_count_from_the_first_and_our_rows_keep_their_order(read):
    ramp = (0,) * 19 + (0.5,)
    text = f"{HEADER.strip()},start,cpus,ramp\na,1Gi,1Mi,1,12.5,0.5,{' '.join(map(str, ramp))}\nb,1Gi,1Mi,1,10\nc,1Gi,0,1"
    assert read(text) == ([Row("a", GI, MI, 1, 2.5, 0.5, ramp), Row("b", GI, MI, 1, 0)], {"no peak": 1}, [])


@pytest.mark.parametrize(
    ("columns", "late", "early", "starts"),
    [
        ("submit", "2026-01-01 00:00:01.500", "2025-12-31 23:59:59.000", [0, 2.5]),
        ("submit,start", "1767261600000,1767261604100", "1767261600000,1767261601000", [0, 3.1]),
        ("start", "1767261604000", "-", [None, None]),
    ],
)
def test_a_nextflow_task_starts_at_its_start_or_else_its_submit(read, columns, late, early, starts):
    rows = read(
        f"name,memory,realtime,peak_rss,cpus,{columns}\nA,1Gi,1s,1Mi,4,{late}\nB,1Gi,1s,1Mi,-,{early}"
    ).rows
    assert ([row.start for row in rows], [row.cpus for row in rows]) == (starts, [1, 4])


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("start", "1", "soon"),
        ("start", "1", ""),
        ("cpus", "2", "0"),
        ("cpus", "2", "1,5 or so"),
        ("ramp", "", "0 1"),
    ],
)
def test_an_optional_column_that_cannot_be_read_is_ignored_with_a_warning(read, column, good, bad):
    trace = read(f'{HEADER.strip()},{column}\na,1Gi,1Mi,1.234,{good}\na,1Gi,1Mi,1.234,"{bad}"')
    [warning] = trace.warnings
    assert trace.rows == [Row("a", GI, MI, 1.234)] * 2
    assert f":3: {column}: " in warning and "ignored" in warning


def test_the_request_is_shown_as_written_while_its_ooms_still_cost_efficiency(read):
    whole, _ = replay(read(HEADER + "a,1Gi,1.5Gi,10").rows)
    assert (whole.requested_bytes, whole.requested_efficiency, whole.saving) == (GI, 0.5, 0)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("template,peak_bytes,seconds\na,1,1", ":1: the column requested_bytes is missing"),
        ("name\trealtime\tpeak_rss\nA\t1s\t1 GB", ":1: the column memory is missing"),
        (CLEAN + "a,1Gi,lots,1", ":4: peak_bytes: 'lots' is not a quantity"),
        (CLEAN + "a,1Gi,1,-1", ":4: seconds: '-1' is not a number"),
        (CLEAN + "a,1Gi,1,1e308", ":4: seconds"),
        (CLEAN + "a,1,1,1,5", ":4: the row has more cells"),
        (CLEAN + "a,1Gi", ":4: the row ends before its peak_bytes"),
        (HEADER, "no row"),
        ("", ":1: the column template is missing"),
        ("A title\n\ntemplate,peak_bytes,seconds\na,1,1", ":3: the column requested_bytes is missing"),
        ("A title\n" + HEADER + 'a,1Gi,1Mi,"1,234"', ":3: seconds: '1,234' may be 1.234 or 1234"),
        (CLEAN + "a,8,2.5,10", ":4: requested_bytes: no job runs in 8 bytes"),
        (NEXTFLOW + "1\tA\tCOMPLETED\t1/2/2026 9:00\t1s\t1 GB\t1 GB", ":2: submit: "),
    ],
)
def test_a_missing_column_or_bad_value_is_named_with_its_line(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)


JOBS = f"{HEADER.strip()},start\na,1Gi,100Mi,10,0\na,1Gi,200Mi,20,5\nb,2Gi,300Mi,30,9\n"


@pytest.mark.parametrize(
    "total",
    [
        "Total,4Gi,600Mi,60,14",
        "TOTAL:,,,60,",
        "Total,=SUM(B2:B4),=SUM(C2:C4),=SUM(D2:D4)",
        ",4Gi,600Mi,60",
        "合計,4Gi,600Mi,60,",
        "a Total,2Gi,300Mi,30\nGrand Total,4Gi,600Mi,60",
    ],
)
def test_a_total_row_is_skipped_and_counted(read, total):
    assert read(JOBS + total) == (read(JOBS).rows, {"a total": total.count("\n") + 1}, [])


def test_a_total_above_the_jobs_is_skipped_and_an_average_is_named(read):
    assert read(JOBS.replace("\n", "\nTotal,4Gi,600Mi,60,\n", 1)) == (read(JOBS).rows, {"a total": 1}, [])
    assert ":5: the row is read as a job" in read(JOBS + "Average,1Gi,200Mi,20,5").warnings[0]


def test_a_job_that_is_called_total_stays_in_its_place_and_is_named(read):
    trace = read(JOBS.replace("\nb,", "\ntotal,1Gi,5Mi,3,7\nb,"))
    assert [row.template for row in trace.rows] == ["a", "a", "total", "b"]
    assert ":4: the row is read as a job" in trace.warnings[0]


@pytest.mark.parametrize(
    ("first", "second", "gap", "is_named"),
    [("46053.375", "46053.3756944444", 60, True), ("46053", "50000", 3947, False), ("0.5", "1", 0.5, False)],
)
def test_a_spreadsheets_dates_count_days(read, first, second, gap, is_named):
    trace = read(f"{HEADER.strip()},start\na,1Gi,1Mi,1,{first}\na,1Gi,1Mi,1,{second}")
    assert ([row.start for row in trace.rows], bool(trace.warnings)) == ([0, gap], is_named)
