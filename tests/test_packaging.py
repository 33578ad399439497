import ast
import os
import re
import shlex
import subprocess
import sys
import tomllib
from collections import Counter
from inspect import getmembers, signature
from pathlib import Path

import typer

from mulligan import client
from mulligan.cli.args.examples import EXAMPLES
from mulligan.cli.commands import app_for
from mulligan.cli.commands.tasks import TASKS
from support.program import PROGRAM

ROOT = Path(__file__).parents[1]
LAYERS = ["activities", "adapters", "cli", "client", "engine", "testing", "web", "worker", "workflows"]


def test_every_code_folder_is_packaged_and_typed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent.relative_to(ROOT) for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}
    own_names = {Path("adapters/snakemake"): "snakemake_executor_plugin_mulligan"}
    assert sorted(listed) == sorted(
        own_names.get(each, ".".join(("mulligan", *each.parts))) for each in folders
    )
    assert all((ROOT / layer / "py.typed").exists() for layer in LAYERS)


def test_no_layer_installs_under_its_bare_name(tmp_path):
    found = f"from importlib.util import find_spec; print([name for name in {LAYERS} if find_spec(name)])"
    assert subprocess.check_output([sys.executable, "-c", found], cwd=tmp_path, text=True) == "[]\n"


def test_the_command_line_is_built_without_importing_temporal(tmp_path):
    imported = "import sys, mulligan.cli.main; print('temporalio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", imported], cwd=tmp_path, text=True) == "False\n"


def test_every_command_has_examples_that_parse_and_the_shell_can_complete_them():
    root = typer.main.get_command(app_for(None))
    commands = root.commands | root.commands["cooldown"].commands | root.commands["schedule"].commands
    assert set(EXAMPLES) == set(commands) - {"cooldown", "schedule"} | {"mulligan"}
    for name in set(EXAMPLES) - {"mulligan"}:
        for example in EXAMPLES[name]:
            words = shlex.split(example.partition(" > ")[0])
            commands[name].make_context(name, words[words.index(name) + 1 :])
    env = os.environ | {
        "_MULLIGAN_COMPLETE": "complete_bash",
        "COMP_WORDS": "mulligan rep",
        "COMP_CWORD": "1",
    }
    assert subprocess.check_output([PROGRAM], env=env, text=True) == "reprioritize\n"


def test_the_help_lists_every_command_once_under_a_task():
    listed = [name for names in TASKS.values() for name in names]
    assert sorted(listed) == sorted(typer.main.get_command(app_for(None)).commands)
    assert "\nRun jobs:\n  run  " in subprocess.check_output([PROGRAM, "--help"], text=True)


def test_every_public_name_of_the_client_can_be_imported_and_no_other():
    assert all(getattr(client, name) for name in client.__all__)
    assert set(client.__all__) <= set(dir(client))
    assert not hasattr(client, "Submitter")


def test_the_public_names_stay_and_the_blocking_client_is_a_twin():
    assert set(client.__all__) >= {
        "ArrayRecord", "Attempt", "BlockingClient", "Client", "Event", "InputError", "Job", "JobFailedError", "JobRecord",
        "MulliganError", "MulliganPlugin", "State", "UnavailableError", "WaitTimeoutError",
    }  # fmt: skip

    def parameters(kind):
        return {
            name: list(signature(each).parameters.values())
            for name, each in getmembers(kind, callable)
            if name[0] != "_"
        }

    assert parameters(client.Client) == parameters(client.BlockingClient)


def test_no_type_name_means_two_things():
    defined = Counter()
    for file in (file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")):
        for node in ast.parse(file.read_text()).body:
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "name", "")
            defined[name] += bool(re.fullmatch(r"_?[A-Z][a-z]\w*", name))
    assert [name for name, times in defined.items() if times > 1] == []
