import subprocess

import pytest

from mulligan.engine.documents.call_job import with_shell_command
from mulligan.engine.spec.job import JobSpec, argv
from mulligan.engine.spec.script import script_in


@pytest.mark.parametrize(
    ("line", "interpreter", "name"),
    [
        ("#!/bin/bash", ("/bin/bash",), "bash"),
        ("#! \t/bin/bash  -e -u \t", ("/bin/bash", "-e -u"), "bash"),
        ("#!/usr/bin/env python3", ("/usr/bin/env", "python3"), "python3"),
        ("\ufeff#!/usr/bin/env -S A=1 perl -w", ("/usr/bin/env", "-S A=1 perl -w"), "perl"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_first_line_is_read_as_the_kernel_reads_it(line, interpreter, name, end):
    script = script_in(command := f"{line}{end}one{end}two{end}")
    assert (script.interpreter, JobSpec(command=command).name) == (interpreter, name)
    assert script.text.startswith("#!") and script.text.endswith("\none\ntwo\n")


@pytest.mark.parametrize("command", ["echo '#!'", "#!\necho", " #!/bin/bash", ("#!/bin/bash",)])
def test_any_other_command_is_no_script(command):
    assert script_in(command) is None


def test_a_calls_init_script_runs_in_the_calls_working_directory(tmp_path):
    spec = JobSpec(command="x", init=["#!/bin/bash\n[[ 'a' ]] && pwd"], working_dir="/usr", store="/store")
    [init] = with_shell_command(spec, "true", "FOLDER", "reply").init
    assert subprocess.check_output(argv(init), env={"MULLIGAN_RESULT_FILE": tmp_path / "result"}) == b"/usr\n"
