"""Which files a job's inputs stand for. Git is the judge of what is ignored."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mulligan.activities.store import file_lists
from mulligan.activities.store.input_files import list_inputs
from mulligan.engine.errors import InputError
from support.files import make_files, paths_in

NAMES = ["a.py", "a.log", "b c", "b ", "#n", "!n", "[a]", "é.LOG", "src/a.log", "src/build", "src/deep/a.py"]
NAMES += ["src/deep/src/x", "build/a.py", "build/keep.log", "logs/a.log"]
STEPS = ["*", "**", "*.log", "*.py", "a*", "?.py", "src", "deep", "build", "logs", "[a-b]*", "[!a]*", "[a"]
STEPS += [
    "[[:alpha:]].py",
    "b c",
    "b\\ ",
    "\\#n",
    "#n",
    "\\!n",
    "\\[a]",
    "build\\",
    "**.py",
    "é*",
    "{a,b}.py",
    "",
]
LINES = st.builds(
    lambda start, steps, end: start + "/".join(steps) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", "  "]),
)


def git(folder, *arguments):
    config = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *config, *arguments], cwd=folder, check=True, capture_output=True).stdout


def sent(root, *named):
    return paths_in(list_inputs(root, named or ["."]).listed)


@settings(max_examples=100)
@given(st.lists(LINES, max_size=5), st.lists(LINES, max_size=2), st.booleans())
@example(["*", "!*/", "!*.py"], [], False)
@example(["build\\", "*.log"], ["!a.log"], True)
@example(["build/**", "!build/keep.log"], [], False)
def test_a_folder_leaves_out_what_git_ignores_in_a_checkout_and_outside(
    tmp_path_factory, top, inner, on_windows
):
    project = make_files(tmp_path_factory.mktemp("project"), dict.fromkeys(NAMES, ""))
    for file, lines in ((".gitignore", top), ("src/.gitignore", inner)):
        text = "".join(line + ("\r\n" if on_windows else "\n") for line in lines)
        (project / file).write_bytes(text.encode("utf-8-sig" if on_windows else "utf-8"))
    outside = sent(project)
    git(project, "init", "--template=")
    by_git = set(git(project, "ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")[:-1])
    assert sent(project) == by_git
    assert outside == by_git


def test_a_checkout_sends_what_is_committed_and_heeds_every_source_of_rules(project, tmp_path, monkeypatch):
    library = make_files(tmp_path / "library", {"lib.log": "", ".gitignore": "*.o\n"})
    make_files(project, dict.fromkeys(["logfmt.py", "deleted", ".env", "a.swp", "logs/a.log", "src/a"], ""))
    for folder in (library, project):
        git(folder, "init")
        git(
            folder,
            "add",
            "lib.log" if folder == library else "logfmt.py",
            ".gitignore" if folder == library else "deleted",
        )
        git(folder, "commit", "-m", "first")
    git(project, "submodule", "add", str(library), "vendor")
    make_files(
        project,
        {
            ".gitignore": "*.log\nlogf*\n",
            ".git/info/exclude": ".env\n",
            "vendor/a.o": "",
            "vendor/new.log": "",
        },
    )
    make_files(tmp_path, {"config/git/ignore": "*.swp\n"})
    (project / "deleted").unlink()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    # As in a hook.
    monkeypatch.setenv("GIT_DIR", ".git")
    listed = list_inputs(project, ["."]).listed
    of_vendor = {"vendor/.gitignore", "vendor/lib.log", "vendor/new.log"}
    assert paths_in(listed) == {".gitignore", ".gitmodules", "logfmt.py", "src/a", *of_vendor}
    assert [each.path for each in listed.folders] == ["logs", "src", "vendor"]
    assert sent(project / "src") == {"a"}


@pytest.mark.parametrize("is_checkout", [True, False])
def test_what_is_named_is_sent_though_ignored_and_what_a_named_folder_lacks_is_told(project, is_checkout):
    make_files(project, {".gitignore": "*.csv\nbuild\n", "a.csv": "", "build/b.csv": "", "data/c.csv": ""})
    if is_checkout:
        git(project, "init")
    listed, notes = list_inputs(project, ["a.csv", "build", "data"])
    assert paths_in(listed) == {"a.csv", "build/b.csv"}
    assert notes == ["inputs: left out, as ignored: data/c.csv. To send one, name it."]
    assert list_inputs(project, ["data", "data/c.csv"]).notes == []
    assert sent(project / "build") == {"b.csv"}


@pytest.mark.parametrize("line", ["/runs", "runs/", "runs/**", "*"])
def test_within_an_ignored_folder_the_checkouts_other_rules_still_keep_out_hidden_files(project, line):
    make_files(project, {".gitignore": f".env\n{line}\n", "runs/1/.env": "", "runs/1/train.py": ""})
    git(project, "init")
    assert sent(project / "runs/1") == {"train.py"}
    assert sent(project, "runs/1") == {"runs/1/train.py"}


def test_an_ignored_file_is_sent_if_it_is_an_output_and_a_link_to_what_is_not_sent_is_told(project):
    make_files(project, {".gitignore": "*.db\n", "a/rows.db": "", "a/other.db": "", "b/rows.db": "", "c": ""})
    (project / "a/link").symlink_to("../c")
    listed, notes = list_inputs(project, ["a"], outputs=["a/rows.db", "b/rows.db", "a/new.db"])
    assert [each.path for each in listed.files] == ["a/rows.db"]
    assert [each.split(". ")[0] for each in notes] == [
        "inputs: left out, as ignored: a/other.db",
        "inputs: left out, as only linked to: c",
    ]


@pytest.mark.parametrize("is_checkout", [True, False])
@pytest.mark.parametrize(
    ("output", "also_sent"),
    [
        ("results", {"results/log", "results/1/model", "results/.done"}),
        ("res*", set()),
        ("*_out", {"a_out/log"}),
        ("conf", {"conf/rows.csv"}),
        ("conf/*.json", set()),
        ("results/l*", {"results/log"}),
        ("*.csv", {"rows.csv"}),
        ("**/r*.csv", {"rows.csv", "conf/rows.csv"}),
        ("scratch", {"scratch/log"}),
        ("last", {"results/1/model"}),
        ("*.json", set()),
        ("*", set()),
        (".", set()),
    ],
)
def test_a_job_gets_the_ignored_files_that_its_outputs_would_replace_and_no_secret(
    project, tmp_path, is_checkout, output, also_sent
):
    names = ["results/log", "results/1/model", "results/.done", "rows.csv", "keys.json", "env/pyvenv.cfg"]
    make_files(
        project, dict.fromkeys([*names, "env/r.csv", "conf/keys.json", "conf/rows.csv", "a_out/log"], "")
    )
    make_files(project, {".gitignore": "results/\n*.csv\nkeys.json\nscratch\nenv\n*_out/\n"})
    (project / "scratch").symlink_to(make_files(tmp_path / "disk", {"log": ""}))
    (project / "results/disk").symlink_to(tmp_path / "disk")
    (project / "results/keys").symlink_to("../keys.json")
    (project / "last").symlink_to("results/1/model")
    if is_checkout:
        git(project, "init")
    listed = list_inputs(project, ["."], outputs=[output]).listed
    assert {each.path for each in listed.files} == {".gitignore", *also_sent}
    assert "results/disk" not in {each.path for each in listed.entries}


def test_an_ignored_output_with_a_bracket_in_its_exact_name_is_sent(project):
    make_files(project, {".gitignore": "run?1?\n", "run[1]": ""})
    listed = list_inputs(project, ["."], outputs=["run[[]1]"]).listed
    assert [each.path for each in listed.files] == [".gitignore", "run[1]"]


def test_a_checkout_that_git_cannot_read_is_refused_but_a_copy_of_a_worktree_is_no_checkout(
    project, monkeypatch
):
    make_files(project, {"a": "", ".git": "gitdir: /nowhere\n"})
    assert sent(project) == {"a"}
    (project / ".git").unlink()
    git(project, "init")
    (project / ".git" / "index").write_text("damaged")
    with pytest.raises(InputError, match=r"git cannot say which files .* index"):
        sent(project)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="Install git"):
        sent(project)


def test_tools_folders_and_mulligans_own_are_left_out_unless_named_or_committed(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    names = ["a.py", "__pycache__/a.pyc", ".snakemake/log", "home/key", "fixture/pyvenv.cfg"]
    git(make_files(project, dict.fromkeys(names, "")), "init")
    git(project, "add", "fixture")
    listed, notes = list_inputs(project, ["."], [project / "home"])
    assert paths_in(listed) == {"a.py", "fixture/pyvenv.cfg"}
    assert notes == ["inputs: left out, as made by tools: .snakemake, env. To send one, name it."]
    shutil.rmtree(project / ".git")
    assert sent(project, ".snakemake") == {".snakemake/log"}


def test_a_link_by_full_path_to_a_file_of_the_project_leads_to_the_jobs_copy(project):
    (make_files(project, {"data/a": "", "src/b": ""}) / "src/a").symlink_to(project / "data/a")
    assert [each.target for each in list_inputs(project, ["."]).listed.links] == ["../data/a"]


def test_inputs_that_cannot_be_sent_are_refused_by_name(project, tmp_path, monkeypatch):
    make_files(tmp_path, {"elsewhere": "outside", "project/a": "12345", "project/b": "12345"})
    (project / "link").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(project / "pipe")
    assert list_inputs(project, [".", "link"]) == list_inputs(project, ["a", "b", "link"])
    for named, said in (
        (".", "link is a link to outside"),
        ("c", "there is no c"),
        ("pipe", "pipe is a pipe"),
        (str(tmp_path), "is outside"),
    ):
        with pytest.raises(InputError, match=said):
            list_inputs(project, [named])
    monkeypatch.setattr(file_lists, "MOST_BYTES", 9)
    with pytest.raises(InputError, match="with b they pass the limit"):
        list_inputs(project, ["a", "b"])
