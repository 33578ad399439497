"""`#SBATCH` lines, as sbatch's manual reads them."""

import json
from pathlib import Path

import pytest

from mulligan.activities.process_limits import own_ulimits
from mulligan.adapters.slurm.script.batch_script import BatchScript
from mulligan.adapters.slurm.script.option_table import SBATCH_FLAGS
from mulligan.client import InputError, PoolLayout
from mulligan.client.internal.files.yaml_files import read_files
from mulligan.engine.documents.python_job import spec_of
from support.program import shared_key
from support.specs import GI, MI

SIZE = {"cpu": 64_000, "memory": 64 * GI, "gpu": 8}
NO_NAMES = PoolLayout(queues=("default",), node_labels={"a": {}}, resources=SIZE, node_resources={"a": SIZE})
CLUSTER = PoolLayout(
    queues=("default", "lab"),
    node_labels={
        "node07": {"partition": "gpu", "model": "a100", "avx512": "true"},
        "b": {"partition": "cpu"},
        "c": {"partition": "cpu"},
    },
    resources=SIZE | {"fpga": 4},
    node_resources={
        "node07": SIZE,
        "b": {"cpu": 8000, "memory": 16 * GI},
        "c": {"cpu": 8000, "memory": 15 * GI},
    },
)


def read(*directives, body="work", environ=None, flags="", layout=NO_NAMES):
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in directives), body])
    script = BatchScript(
        "job.sh", text.encode(), environ or {}, Path("/here"), SBATCH_FLAGS.read(flags.split())[0]
    )
    script.place(layout)
    return spec_of(script.job), script.take_warnings()


@pytest.mark.parametrize(
    ("written", "minutes"),
    [("90", 90), ("1:30", 2), ("2:00:00", 120), ("1-2", 1560), ("1-2:30", 1590), ("1-0:0:1", 1441), ("0", None), ("UNLIMITED", None)],
)  # fmt: skip
def test_every_form_of_time(written, minutes):
    assert read(f"--time={written}")[0].time_limit == (minutes and minutes * 60)


@pytest.mark.parametrize(
    ("line", "cpu", "memory", "gpu"),
    [
        ("--mem=4000", 1, 4000 * MI, 0),
        ("--mem 4G -c4", 4, 4 * GI, 0),
        ("--mem=2gb", 1, 2 * GI, 0),
        ("--mem=2048K", 1, 2 * MI, 0),
        ("-n 2 --cpus-per-task=3 --mem-per-cpu=1G", 6, 6 * GI, 0),
        ("--mem-per-cpu=1G --mem=3G -N 1-4", 1, 3 * GI, 0),
        ("--gres=gpu --mem=1G", 1, GI, 1),
        ("--gres=gpu:a100:2 --cpus-per-gpu=4 --mem-per-gpu=1G", 8, 2 * GI, 2),
        ("--ntasks-per-node=2 --gpus-per-task=1 --mem=1G", 2, GI, 2),
        ("-G v100:3 --mem=1G # a comment", 1, GI, 3),
    ],
)
def test_resources(line, cpu, memory, gpu):
    resources = read(line)[0].resources
    assert (resources["cpu"], resources["memory"], resources.get("gpu", 0)) == (cpu * 1000, memory, gpu)


def test_the_command_line_wins_over_variables_and_those_over_lines():
    spec, _ = read(
        '-J "a b" -t 1 --mem=1G',
        environ={"SBATCH_TIMELIMIT": "2", "SBATCH_MEM_PER_NODE": "2G"},
        flags="--mem=3G",
    )
    assert (spec.name, spec.time_limit, spec.resources["memory"]) == ("a b", 120, 3 * GI)


def test_arrays_folders_and_dependencies():
    spec, _ = read("--array=7", "-D sub", "-d afterok:12:13,afterany:14")
    assert (list(spec.index_ranges), spec.working_dir, spec.name) == ([7], "/here/sub", "job.sh")
    assert (spec.after, spec.after_any) == (("12", "13"), ("14",))
    assert read("-a 0-15:4%2")[0].max_parallel == 2


@pytest.mark.parametrize(
    ("export", "sent"),
    [("ALL", "A=1 B=2"), ("NONE", ""), ("A,C=3", "A=1 C=3"), ("ALL,C=3", "A=1 B=2 C=3"), ("ALL,A=9", "A=9 B=2")],
)  # fmt: skip
def test_export(export, sent):
    env = read(f"--export={export}", environ={"A": "1", "B": "2"})[0].env
    assert " ".join(f"{name}={env[name]}" for name in "ABC" if name in env) == sent


def test_the_names_of_a_cluster_count_where_the_pool_has_them():
    lines = "-A lab -p gpu", "-C avx512 --gres=gpu:a100:1,fpga:2"
    spec, warnings = read(*lines, layout=CLUSTER)
    assert (spec.queue, spec.resources["fpga"] > 0, warnings) == ("lab", True, [])
    assert spec.node_selector == CLUSTER.node_labels["node07"]
    spec, warnings = read(*lines)
    assert (spec.queue, spec.node_selector, len(warnings)) == ("default", {}, 5)


@pytest.mark.parametrize(("offered", "booked"), [(4, 1), (GI, None)])
def test_a_counted_disk_is_booked_only_where_a_node_counts_one(offered, booked):
    size = SIZE | {"disk": offered}
    layout = NO_NAMES.but(resources=size, node_labels={"a": {}}, node_resources={"a": size})
    assert read("--gres=disk:1", layout=layout)[0].resources.get("disk") == booked


def test_a_directive_with_no_effect_gets_one_warning():
    _, warnings = read("--mail-type=END", "--mail-type=FAIL", body="work\n#SBATCH --mem=1G\n#SBATCH -t 1")
    assert [each.split(": ")[:2] for each in warnings] == [
        ["job.sh:5", "#SBATCH has no effect after the first command, as in Slurm."],
        ["job.sh:3", "--mail-type"],
    ]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-N 0", "--nodes"),
        ("-n 8 --ntasks-per-node=4 -N 1", "--ntasks"),
        ("-N 2 -w b", "--nodelist"),
        ("--hold", "--hold: Mulligan lacks this option of Slurm"),
        ("--mem=lots", "--mem"),
        ("-t 1:2:3:4", "--time"),
        ("-d after:1", "--dependency"),
        ("--begin=someday", "--begin"),
        ("-p absent", "--partition"),
        ("-x node[08-01]", "--exclude"),
        ("-C [a*2]", "--constraint"),
        ("--colour=red", "--colour"),
        ("hetjob", "hetjob"),
        ("-J 'open", "a quote"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(line, named):
    with pytest.raises(InputError, match=f"^job.sh:2: {named}"):
        read(line, layout=CLUSTER)


@pytest.mark.parametrize(("line_end", "encoding"), [("\r\n", "utf-8-sig"), ("\r", "utf-8")])
def test_a_script_saved_on_windows_or_an_old_mac_is_the_same_job(line_end, encoding):
    text = "#!/bin/bash\n\n# about\n#SBATCH --mem=1G\necho done\n"
    clean, saved = (
        BatchScript("job", each, {}, Path("/")).job
        for each in (text.encode(), text.replace("\n", line_end).encode(encoding))
    )
    assert (saved.command, saved.memory, saved.template) == (clean.command, "1024Mi", clean.template)


@pytest.mark.parametrize(
    "line", ["\u2013mem=1G \u2013c 2", "\u2014mem 1G \u2212c2", "\u2013-mem=1G -\u2013cpus-per-task=2"]
)
def test_pasted_dashes_are_read(line):
    spec, _ = read(line, "-J \u201ca \u2013b\u201d")
    assert (spec.resources["memory"], spec.resources["cpu"]) == (GI, 2000)


@pytest.mark.parametrize(
    ("line", "replicas", "cpu", "memory", "tasks", "excluded"),
    [
        ("-N 2 --ntasks-per-node=4 --mem=1G", 2, 4, GI, "4(x2)", ()),
        ("-N 2 -n 3 --mem-per-cpu=1G", 2, 2, 2 * GI, "2,1", ()),
        ("-n 12 -p cpu --mem=1G", 2, 6, GI, "6(x2)", ()),
        ("-n 12 --mem=1G", 1, 12, GI, "12", ()),
        ("-w b,c --mem=1G", 2, 1, GI, "1(x2)", ()),
        ("--exclusive --mem=0", 1, 8, 15 * GI, "8", ("node07",)),
        ("--exclusive -c 9 --mem=1G", 1, 64, GI, "7", ()),
        ("--mem=0 -x b,c", 1, 1, 64 * GI, "1", ("b", "c")),
    ],
)
def test_a_job_is_sized_by_the_pools_nodes(line, replicas, cpu, memory, tasks, excluded):
    spec, warnings = read(line, layout=CLUSTER)
    assert (spec.replicas, spec.resources["cpu"], spec.resources["memory"]) == (replicas, cpu * 1000, memory)
    assert (spec.env["SLURM_TASKS_PER_NODE"], spec.exclude_nodes) == (tasks, excluded)
    assert spec.one_per_node == (replicas > 1) and not warnings


def test_the_nodes_of_a_job_share_a_pool_that_has_too_few():
    spec, [warning] = read("-N 2")
    assert (spec.replicas, spec.one_per_node) == (2, False) and "share" in warning


def test_the_exit_files_of_nextflow_and_cromwell_are_found(tmp_path):
    def exit_file(text, file="wrap"):
        job = BatchScript(file, f"#!/bin/bash\n{text}".encode(), {}, tmp_path).job
        return json.loads(job.env["MULLIGAN_SBATCH"]).get("exit_file", {}).get("path")

    assert exit_file(r"printf -- $status > /work/a\ b/.exitcode", ".command.run") == "/work/a b/.exitcode"
    assert exit_file('printf $? > "$DIR/.exitcode"', ".command.run") == str(tmp_path / ".exitcode")
    assert exit_file("bash script") is exit_file("echo $? > .exitcode; cat .exitcode") is None
    (execution := tmp_path / "execution").mkdir()
    (execution / "script").write_text("echo $? > rc.tmp; mv rc.tmp rc")
    for wrapped in (f"/bin/bash {execution}/script", "apptainer exec image /bin/bash /mounted/script"):
        assert exit_file(wrapped) == str(execution / "rc")


def test_a_file_of_jobs_with_a_scripts_first_lines_is_still_a_file_of_jobs(tmp_path):
    (file := tmp_path / "jobs").write_text(
        "#!/usr/bin/env -S mulligan submit\n#SBATCH -N 2\njobs: [{command: x}]"
    )
    assert [spec.command for spec, _ in read_files([file]).jobs] == ["x"]
    for encoding in ("utf-8", "utf-16"):
        file.write_text("#!/bin/sh\necho done: yes", encoding)
        with pytest.raises(InputError, match="this is a script"):
            read_files([file])


def test_more_than_any_node_has_and_an_indented_directive_get_warnings():
    assert read("-c 65 --mem=1T", body="  #SBATCH -t 1")[1] == [
        "job.sh:3: an indented #SBATCH has no effect, as in Slurm.",
        "job.sh: no node has 65 cpu or 1Ti memory. It fails, unless the pool waits for nodes.",
    ]


def test_propagate_chooses_among_the_submitters_limits():
    assert read()[0].ulimits == read("--propagate")[0].ulimits == own_ulimits()
    assert read("--propagate=NONE")[0].ulimits == {}
    assert read("--propagate=STACK,nofile,RSS")[0].ulimits.keys() == {"stack", "nofile"}
    with pytest.raises(InputError, match="STACK,NOFILE"):
        read("--propagate=HEAP")


def test_a_likely_secret_stays_behind_only_on_a_fleet_with_no_key(monkeypatch, tmp_path):
    def is_sent():
        return "HF_TOKEN" in read(environ={"HF_TOKEN": "hf_abc"})[0].env

    assert is_sent()
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1")
    assert not is_sent()
    monkeypatch.setenv(*shared_key(tmp_path).popitem())
    assert is_sent()
