"""The flags that describe a job, and how `submit` tells a command from files."""

import sys
from pathlib import Path

import pytest

from mulligan.cli import session
from mulligan.cli.commands import app_for
from mulligan.cli.handlers import slurm
from mulligan.cli.handlers import submit as handler
from mulligan.engine.errors import InputError
from mulligan.engine.spec.job import StartWindow

JOBS = "jobs: [{name: from-file, command: 'true'}]"


@pytest.fixture
def submitted(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    bundles = []
    monkeypatch.setattr(
        handler, "submit", lambda bundle, for_all, *_, **__: for_all.apply_to(bundle) or bundle
    )
    monkeypatch.setattr(session, "execute", bundles.append)

    def submit(line):
        monkeypatch.setattr(sys, "argv", ["mulligan", "submit", *line.split()])
        app_for("submit")(standalone_mode=False)
        return bundles.pop().jobs[0][0]

    return submit


def test_flags_set_the_fields_of_the_job(submitted):
    spec = submitted(
        "--matrix rate=0.1,0.01 --matrix depth=2,4,8 --selector zone=east --toleration gpu "
        "--toleration team=ml:NoSchedule --workdir src --input src --input data --output *.pt -- python -u a.py"
    )
    assert (spec.command, spec.array, spec.matrix) == (
        ("python", "-u", "a.py"),
        6,
        {"rate": ("0.1", "0.01"), "depth": ("2", "4", "8")},
    )
    assert (spec.node_selector, spec.working_dir) == ({"zone": "east"}, "src")
    assert (spec.inputs, spec.outputs) == (("src", "data"), ("*.pt",))
    assert [(each.key, each.operator, each.value, each.effect) for each in spec.tolerations] == [
        ("gpu", "Exists", "", None),
        ("team", "Equal", "ml", "NoSchedule"),
    ]


@pytest.mark.parametrize("job", ["-- true", "job.sbatch"])
def test_the_start_window_can_be_set_for_a_command_and_for_a_script(submitted, job):
    Path("job.sbatch").write_text("#!/bin/sh\n#SBATCH --time=5\ntrue\n")
    assert submitted(f"--start-window 20m {job}").start_window == StartWindow(initial="20m")


@pytest.mark.parametrize("window", ["0", "soon", ""])
def test_no_slurm_commands_are_written_with_a_bad_start_window(tmp_path, window):
    with pytest.raises(InputError, match=r"^--start-window: "):
        slurm.slurm(tmp_path / "bin", None, window, "default")
    assert not (tmp_path / "bin").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--array 0",
        "--start-window 0",
        "--start-window soon",
        "--array 3 --matrix a=1,2",
        "--matrix a",
        "--matrix a=1,,2",
        "--matrix a=1 --matrix a=2",
        "--matrix 1a=1",
        "--selector zone",
        f"--selector zone={'x' * 2000}",
        "--toleration =x",
        "--toleration gpu:Never",
        "--workdir /src --input .",
        "--input ../up",
        "--output /etc/passwd",
    ],
    ids=lambda flags: flags[:30],
)
def test_an_error_names_the_flag(submitted, flags):
    with pytest.raises(InputError, match=f"^{flags.split()[0]}[ :]"):
        submitted(f"{flags} -- true")


@pytest.mark.parametrize(
    "line", ["a.yaml", "-f a.yaml", "-- a.yaml", "-- plain", "-- marked", "plain -- a.yaml"]
)
def test_files_of_jobs_are_read_with_or_without_dashes(submitted, line):
    for name in ("a.yaml", "plain", "marked"):
        Path(name).write_text(JOBS)
    Path("marked").chmod(0o777)
    assert submitted(line).name == "from-file"


@pytest.mark.parametrize("line", ["./script", "python a.yaml", "./script a.yaml", "hostname"])
def test_other_words_after_dashes_are_a_command(submitted, line):
    Path("a.yaml").write_text(JOBS)
    Path("script").write_text("#!/bin/sh\necho hello\n")
    Path("script").chmod(0o755)
    assert submitted(f"-- {line}").command == tuple(line.split())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "nothing to submit"),
        ("-- absent.yaml", "absent.yaml: No such file"),
        ("hostname", "hostname: No such file"),
        ("--memory 1Gi -- a.yaml", "--memory: this is for a command after `--`"),
        ("-f a.yaml --memory 1Gi -- echo hi", "echo: there is no such file, and -f does not go with"),
        ("--workdir src python a.py", "--workdir: this is for a command after `--`"),
    ],
)
def test_what_is_neither_is_refused(submitted, line, said):
    with pytest.raises(InputError, match=said):
        submitted(line)


def test_the_flags_for_all_jobs_hold_for_a_command_and_for_a_file(submitted):
    Path("a.yaml").write_text(JOBS)
    for what in ("-- true", "a.yaml"):
        spec = submitted(f"--set s --after one-1 --secret TOKEN --secret KEY=aws {what}")
        assert (spec.job_set_id, spec.after, spec.secrets) == (
            "s",
            ("one-1",),
            {"TOKEN": "TOKEN", "KEY": "aws"},
        )
    assert submitted("--schedule @daily -- true").schedule == "@daily"
    assert submitted("--schedule @daily a.yaml").set_terms.schedule == "@daily"


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--schedule often", "^--schedule: "),
        (f"--set {'x' * 201}", "^--set: "),
        ("--secret 1=x", "^--secret: "),
        ("--schedule @daily --after one-1", "^--after: each run of a schedule stands alone"),
    ],
)
def test_a_mistake_in_a_flag_for_all_jobs_names_it(submitted, flags, error):
    with pytest.raises(InputError, match=error):
        submitted(f"{flags} -- true")
