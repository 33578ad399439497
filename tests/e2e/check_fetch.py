"""Inputs and outputs from the command line: what `run` and `submit` send, and what `run` and `fetch` bring."""

import json
import shutil

import pytest

from support.program import mulligan_in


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
