"""The files in traces/plain and traces/extended were written by Snakemake 9.27, for one Snakefile."""

import json
from pathlib import Path

import pytest

from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.errors import InputError
from mulligan.engine.simulation.trace_replay import Row
from support.files import make_files
from support.specs import GI, MI

REAL = Path(__file__).parent / "traces"
HEADER = "s\th:m:s\tmax_rss\tmax_vms\n"
RULES = ["align", "align", "call", "call", "index", "sort", "sort"]


@pytest.fixture
def read(tmp_path):
    return lambda files: read_trace(str(make_files(tmp_path / "runs", files)), requested=GI)


def benchmark(peak="100.00"):
    return f"{HEADER}1.50\t0:00:01\t{peak}\t900.00\n"


def test_extended_benchmarks_name_their_rule_request_and_threads():
    trace = read_trace(str(REAL / "extended"), requested=GI)
    assert [row.template for row in trace.rows] == RULES
    assert trace.rows[0] == Row("align", 10**9, round(116.23 * MI), 1.69, cpus=2)
    assert trace.rows[2] == Row("call", 314 * 10**6, 46.23046875 * MI, 1.7166)
    assert (trace.rows[4].request, trace.skipped_rows, trace.warnings) == (GI, {"no peak": 1}, [])


def test_a_rule_with_no_memory_is_skipped_unless_a_request_is_given():
    assert read_trace(str(REAL / "extended")).skipped_rows == {"no request": 2}


def test_plain_benchmarks_need_a_request_and_say_which_rules_were_guessed():
    with pytest.raises(InputError, match="--requested"):
        read_trace(str(REAL / "plain"))
    trace = read_trace(str(REAL / "plain"), requested=GI)
    assert [row.template for row in trace.rows] == RULES
    assert "guessed from their paths, as align, call, index, sort" in trace.warnings[0]


def test_repeats_are_one_job_with_their_highest_peak_and_whole_time():
    trace = read_trace(str(REAL / "plain/s1.sort.benchmark.txt"), requested=GI)
    assert [(row.peak, row.seconds) for row in trace.rows] == [(round(66.29 * MI), pytest.approx(3.34))]


@pytest.mark.parametrize("samples", [("SRR1", "SRR2", "SRR30"), ("liver", "lung")])
@pytest.mark.parametrize(
    "layout",
    [
        "{rule}/{sample}.tsv",
        "{sample}/{rule}.txt",
        "{sample}.{rule}.benchmark.txt",
        "{rule}_{sample}.tsv",
        "{sample}_{rule}_benchmark.tsv",
        "results/{sample}/benchmarks/{rule}.tsv",
        "mapping/{rule}/{sample}.chr1.tsv",
    ],
)
def test_the_rule_is_found_wherever_the_path_has_it(read, layout, samples):
    peaks = {"bowtie2": 800, "mark_dups": 300, "sort": 100}
    files = {
        layout.format(rule=rule, sample=sample): benchmark(peak + number)
        for rule, peak in peaks.items()
        for number, sample in enumerate(samples)
    }
    assert {(row.template, row.peak // MI // 100 * 100) for row in read(files).rows} == set(peaks.items())


def test_files_that_are_named_only_by_sample_go_by_their_folder(read):
    assert [row.template for row in read({"s1.tsv": benchmark(), "s2.tsv": benchmark()}).rows] == ["runs"] * 2


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + benchmark().replace("\n", "\r\n"),
        benchmark().replace("\t", ","),
        benchmark().replace("\t", ";").replace(".", ","),
        'A title\n\n"Max RSS","S"\n100,1.5\n,\n',
        f"s\tmax_rss\tinput_size_mb\n1.5\t100\t{'x' * 200_000}\n",
        "\ufeff"
        + json.dumps({"h:m:s": "0:00:01", "input_size_mb": "x" * 9000, "max_rss": 100, "s": 1.5})
        + "\r\n\r\n",
    ],
    ids=["bom and crlf", "commas", "decimal commas", "title and other header", "many inputs", "json"],
)
def test_a_benchmark_as_people_save_it_gives_the_same_job(read, text):
    assert read({"align.tsv": text}).rows == [Row("align", GI, 100 * MI, 1.5)]


def test_jobs_that_were_not_measured_are_counted_and_other_files_are_named(read):
    unmeasured = {
        "a.tsv": benchmark("NA"),
        "b.tsv": benchmark("-"),
        "c.tsv": HEADER,
        "d.jsonl": '{"max_rss": null, "s": 1}',
    }
    trace = read(
        {"e.tsv": benchmark(), "notes.md": "max_rss is high", ".snakemake/f.tsv": benchmark()} | unmeasured
    )
    assert (len(trace.rows), trace.skipped_rows) == (1, {"no peak": 4})
    assert "ignored 1 file without the columns s and max_rss: notes.md" in trace.warnings[1]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"notes.md": "hello"}, "no file in it has the columns s and max_rss"),
        ({"a/b.tsv": benchmark("lots")}, "a/b.tsv:2: maxrss: 'lots' is not a number"),
        ({"a.tsv": benchmark("100\t1")}, "a.tsv:2: the row has more cells"),
        ({"a.jsonl": '{"max_rss": 1, "s": 1}\n{"max_rss'}, "a.jsonl:2: the line is not a JSON object"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused_with_the_file_and_line(read, files, said):
    with pytest.raises(InputError, match=said):
        read(files)
