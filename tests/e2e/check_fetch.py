"""Inputs and outputs from the command line: what `run` and `submit` send, and what `run` and `fetch` bring."""

import json
import shutil

import pytest

from support.files import make_files
from support.program import mulligan_in
from support.waiting import until


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("fetch")) as program:
        (program.folder / "src").mkdir()
        (program.folder / "src" / "data").write_text("x" * 2048)
        program.start("up", until_said="Ready.")
        yield program


def test_a_failed_runs_outputs_land_where_it_would_have_left_them(mulligan):
    flags = "--input", "src", "--workdir", "src", "--output", "size"
    done = mulligan("run", *flags, "--", "sh", "-c", "wc -c < data > size; touch other; exit 7", status=7)
    assert "Sent 2.0 KiB of inputs." in done.stderr and "Fetched 1 file, 5 bytes" in done.stderr
    left = {each.name: each.read_text() for each in (mulligan.folder / "src").iterdir()}
    assert left == {"data": "x" * 2048, "size": "2048\n"}


def test_runs_that_append_to_an_ignored_output_lose_no_row(mulligan):
    project = make_files(mulligan.folder / "lab", {".gitignore": "results/\n", "results/rows": "old\n"})
    flags = "--input", "lab", "--workdir", "lab", "--output", "results"
    for row in ("one", "two"):
        mulligan("run", *flags, "--", "sh", "-c", f"mkdir -p results; echo {row} >>results/rows")
    assert {each.name: each.read_text() for each in (project / "results").iterdir()} == {
        "rows": "old\none\ntwo\n"
    }


def test_a_job_that_ran_in_this_folder_has_nothing_to_fetch(mulligan):
    done = mulligan("run", "--output", "here", "--", "touch", "here")
    assert (done.stderr, (mulligan.folder / "here").exists()) == ("", True)


def test_run_says_when_an_output_matches_nothing(mulligan):
    assert (
        "Nothing matches the output modl.npy." in mulligan("run", "--output", "modl.npy", "--", "true").stderr
    )


def test_each_job_of_a_sweep_gets_a_folder(mulligan):
    flags = "--matrix", "rate=1,2,3", "--input", "src/data", "--output", "model"
    jobs = mulligan.json("run", *flags, "--", "sh", "-c", "[ $rate = 3 ] || echo lost $rate > model")["jobs"]
    ids = [each["id"] for each in jobs]
    assert [(mulligan.folder / each / "model").read_text() for each in ids[:2]] == ["lost 1\n", "lost 2\n"]
    assert "Params     rate=2\nOutputs    1 file, 7 bytes\n" in mulligan("show", ids[1]).stdout

    array, models = ids[0].rpartition(".")[0], mulligan.folder / "models"
    done = mulligan("fetch", array, "--to", "models", "--json")
    folders = [each["folder"] for each in json.loads(done.stdout)["jobs"]]
    assert folders == [str(models / ids[0]), str(models / ids[1]), None]
    assert (models / ids[1] / "model").read_text() == "lost 2\n"
    assert f"No outputs: {ids[2]}." in done.stderr
    assert "--to: src/data is not a folder" in mulligan("fetch", array, "--to", "src/data", status=2).stderr

    store = mulligan.home / "store"
    next(each for each in store.rglob("*") if each.is_file() and each.read_bytes() == b"lost 1\n").unlink()
    done = mulligan("fetch", array, "--to", "again", status=3)
    assert done.stdout == f"{mulligan.folder / 'again' / ids[1]}\n"
    assert f"the outputs of {ids[0]} are lost" in done.stderr
    shutil.move(store, store.with_name("away"))
    assert "cannot use the store" in mulligan("fetch", array, status=3).stderr


def test_jobs_in_one_folder_keep_only_their_own_files(mulligan):
    write = "--", "sh", "-c", "echo $rate >rate-$rate.txt"
    refused = mulligan("run", "--matrix", "rate=1,2", "--output", "rate-*", *write, status=2)
    assert "each could get another's file" in refused.stderr and not list(mulligan.folder.glob("rate-*"))
    done = mulligan(
        "run", "--matrix", "rate=1,2", "--output", "rate-$rate.txt", "--output", "$rate.png", *write
    )
    kept = {
        each.parent.suffix + "/" + each.name: each.read_text() for each in mulligan.folder.glob("*/rate-*")
    }
    assert kept == {".0/rate-1.txt": "1\n", ".1/rate-2.txt": "2\n"}
    assert ".1: Nothing matches the output 2.png." in done.stderr


def test_a_job_waits_for_another_that_keeps_the_same_folder_and_a_retry_keeps_what_it_made_before(mulligan):
    def submit(command):
        flags = "--cpu", "100m", "--output", "together"
        return mulligan("submit", *flags, "--", "sh", "-c", f"mkdir -p together; {command}").stdout.strip()

    first = submit("[ -e together/a ] && exit; touch together/a; until [ -e go ]; do sleep 0.1; done; exit 1")
    until((mulligan.folder / "together/a").exists)
    second = submit("touch together/b")
    until(lambda: f"runs {first}, which keeps together" in mulligan("logs", second).stdout)
    (mulligan.folder / "go").touch()
    mulligan("wait", first, second, status=1)
    mulligan("retry", first)
    mulligan("wait", first)
    mulligan("fetch", first, second, "--to", "apart")
    kept = [[file.name for file in mulligan.folder.glob(f"apart/{each}/*/*")] for each in (first, second)]
    assert kept == [["a"], ["b"]]


def test_fetch_names_a_job_that_has_not_ended(mulligan):
    job = mulligan("submit", "--cpu", "100m", "--output", "x", "--", "sleep", "600").stdout.strip()
    done = mulligan("fetch", job)
    assert (done.stdout, done.stderr) == ("", f"mulligan: Not ended yet: {job}.\n")
    mulligan("cancel", job)


def test_a_missing_input_leaves_the_settings_as_they_were(mulligan):
    before = mulligan.json("get", "settings")
    file = mulligan.file(
        {"kind": "Settings", "globalMaxRetries": 3}, {"jobs": [{"command": "true", "inputs": ["absent"]}]}
    )
    assert "there is no absent" in mulligan("run", "-f", file, status=2).stderr
    assert mulligan.json("get", "settings") == before


def test_run_adds_to_an_ignored_output_and_removes_no_input_whose_data_would_be_lost(mulligan):
    make_files(folder := mulligan.folder / "rows", {".gitignore": "all\n", "all": "1\n", "new.csv": "2\n"})
    flags = "--input", "rows", "--workdir", "rows", "--output", "all", "--output", "*.csv"
    done = mulligan("run", *flags, "--", "sh", "-c", "cat new.csv >>all; gzip new.csv")
    assert [(folder / each).read_text() for each in ("all", "new.csv")] == ["1\n2\n", "2\n"]
    assert "also wrote what is no output: rows/new.csv.gz" in done.stderr
