"""`#SBATCH` lines, as sbatch's manual reads them."""

from contextlib import nullcontext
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

NO_NAMES = PoolLayout(
    queues=("default",), node_labels={"a": {}}, resources={"cpu": 64_000, "memory": 64 * GI, "gpu": 8}
)
CLUSTER = PoolLayout(
    queues=("default", "lab"),
    node_labels={
        "node07": {"partition": "gpu", "model": "a100", "avx512": "true"},
        "b": {"partition": "cpu"},
    },
    resources=NO_NAMES.resources | {"fpga": 4},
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
    [("ALL", "A=1 B=2"), ("NONE", ""), ("A,C=3", "A=1 C=3"), ("ALL,C=3", "A=1 B=2 C=3"), ("ALL,A=9", "A=1 B=2")],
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


def test_a_directive_with_no_effect_gets_one_warning():
    _, warnings = read("--mail-type=END", "--mail-type=FAIL", body="work\n#SBATCH --mem=1G\n#SBATCH -t 1")
    assert [each.split(": ")[:2] for each in warnings] == [
        ["job.sh:5", "#SBATCH has no effect after the first command, as in Slurm."],
        ["job.sh:3", "--mail-type"],
    ]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("-N 2", "--nodes"),
        ("-d afterok:12_3", "--dependency"),
        ("-n 8 --ntasks-per-node=4", "--ntasks"),
        ("--mem=0", "--mem"),
        ("--mem=lots", "--mem"),
        ("-t 1:2:3:4", "--time"),
        ("-d afternotok:1", "--dependency"),
        ("-d singleton", "--dependency"),
        ("--begin=16:00", "--begin"),
        ("-p absent", "--partition"),
        ("-x node[01-08]", "--exclude"),
        ("-C [a*2]", "--constraint"),
        ("--colour=red", "--colour"),
        ("hetjob", "hetjob"),
        ("-J 'open", "a quote"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(line, named):
    with pytest.raises(InputError, match=f"^job.sh:2: {named}"):
        read(line, layout=CLUSTER)


def test_a_script_saved_on_windows_is_the_same_job():
    text = "#!/bin/bash\n\n# about\n#SBATCH --mem=1G\necho done\n"
    clean, saved = (
        BatchScript("job", each, {}, Path("/")).job
        for each in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    assert clean == saved


def test_a_file_of_jobs_with_a_scripts_first_lines_is_still_a_file_of_jobs(tmp_path):
    (file := tmp_path / "jobs").write_text(
        "#!/usr/bin/env -S mulligan submit\n#SBATCH -N 2\njobs: [{command: x}]"
    )
    assert [spec.command for spec, _ in read_files([file]).jobs] == ["x"]
    for encoding in ("utf-8", "utf-16"):
        file.write_text("#!/bin/sh\necho done: yes", encoding)
        with pytest.raises(InputError, match="this is a script"):
            read_files([file])


@pytest.mark.parametrize(
    ("call", "refused"),
    [
        ("srun ./solver $INPUT", "--ntasks=2"),
        ("  time srun head -n 1 file", "--ntasks=2"),
        ("srun -n1 \\\n --gres=gpu:1 train", "--gres"),
        ("srun --exclusive -n1 -N1 --mpi=pmix work &", None),
        ("srun $FLAGS work", None),
        ("cat > other.sh <<'END'\nsrun -n4 work\nEND", None),
        ("if false; then\n  srun -n4 work\nfi", None),
        ("srun -n $ONE work", None),
        ('echo "not using srun here"', None),
    ],
)
def test_a_call_of_srun_is_refused_with_its_script_where_it_can_be_read(call, refused):
    with pytest.raises(InputError, match=f"^job.sh:3: srun: {refused}") if refused else nullcontext():
        read("-n 2", body=call)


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
