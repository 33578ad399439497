import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = ["activities", "cli", "client", "engine", "testing", "worker", "workflows"]


def test_every_code_folder_is_packaged_and_typed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {file.parent.relative_to(ROOT) for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}
    assert sorted(listed) == sorted(".".join(("mulligan", *folder.parts)) for folder in folders)
    assert all((ROOT / layer / "py.typed").exists() for layer in LAYERS)


def test_no_layer_installs_under_its_bare_name(tmp_path):
    found = f"from importlib.util import find_spec; print([name for name in {LAYERS} if find_spec(name)])"
    assert subprocess.check_output([sys.executable, "-c", found], cwd=tmp_path, text=True) == "[]\n"


def test_the_command_line_is_built_without_importing_temporal(tmp_path):
    imported = "import sys, mulligan.cli.main; print('temporalio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", imported], cwd=tmp_path, text=True) == "False\n"
