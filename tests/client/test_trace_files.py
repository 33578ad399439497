import pytest

from mulligan.client.internal.trace_files import read_trace
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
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
    ],
    ids=[
        "clean",
        "bom and crlf",
        "semicolons",
        "spaces and empty rows",
        "other columns and units",
        "nextflow",
        "nextflow raw",
    ],
)
def test_a_trace_as_people_save_it_gives_the_same_rows(read, text):
    assert read(text) == (ROWS, 0)


def test_tasks_that_failed_or_were_not_measured_are_skipped_and_counted(read):
    text = "name\tstatus\trealtime\tpeak_rss\nA\tFAILED\t1s\t1 GB\nA\tCOMPLETED\t0ms\t0\nA\tCOMPLETED\t1s\t-\nA\tCOMPLETED\t1s\t1 GB\n"
    assert read(text, requested=2 * GI) == ([Row("A", 2 * GI, GI, 1)], 3)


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
        (CLEAN + "a,8,2.5,10", ":4: requested_bytes: no job runs in 8 bytes"),
        (NEXTFLOW + "1\tA\tCOMPLETED\t1/2/2026 9:00\t1s\t1 GB\t1 GB", ":2: submit: "),
    ],
)
def test_a_missing_column_or_bad_value_is_named_with_its_line(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)
