from pathlib import Path

import pytest

from mulligan.adapters.slurm.script.batch_script import BatchScript
from mulligan.client import Job
from mulligan.engine.documents.python_job import spec_of
from mulligan.engine.job.envelope import Envelope, open_input


def template_of(command, **fields):
    stored = Envelope(spec=spec_of(Job(command, **fields))).as_input()
    return open_input([stored], "JobWorkflow").spec.template_name


@pytest.mark.parametrize(
    ("one", "other", "is_shared"),
    [
        ("python train.py --rate 0.1 --seed 1", "python train.py --rate 0.01 --seed 22", True),
        ("fastqc SRR1001.fq", "fastqc SRR1002.fq", True),
        ("python train.py", "python plot.py", False),
        ("python step1.py", "python step2.py", False),
        ("samtools sort a.bam", "samtools index a.bam", False),
    ],
)
def test_unnamed_jobs_share_a_template_if_they_differ_only_in_numbers(one, other, is_shared):
    assert (template_of(one) == template_of(other)) is is_shared
    assert (template_of(one.split()) == template_of(other.split())) is is_shared


def test_one_command_in_two_projects_has_two_templates_and_a_name_makes_one():
    assert template_of("make", working_dir="/ann") != template_of("make", working_dir="/bob")
    assert [template_of("make", name="make"), template_of("make", template="build")] == ["make", "build"]


def test_scripts_of_one_file_name_are_told_apart_unless_they_give_a_job_name():
    def templates(first_lines):
        scripts = (f"#!/bin/sh\n{first_lines}{work}\n".encode() for work in ("true", "bwa mem"))
        return {spec_of(BatchScript("wrap", each, {}, Path("/"), ()).job).template_name for each in scripts}

    assert len(templates("")) == 2 and templates("#SBATCH -J align\n") == {"align"}
