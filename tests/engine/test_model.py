import subprocess
import sys
from pathlib import Path

import pytest

from mulligan.engine.scheduling.shape import Sizing

COPIES = """
from mulligan.engine.model import Model
class Size(Model):
    bytes: int
right: Size = Size(bytes=1).but(bytes=2)
Size(bytes=1).but(byte=2)
Size(bytes=1).but(bytes="2")
"""


def test_a_copy_with_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="Sizing has no field mises"):
        Sizing(template="t").but(mises=1)


def test_mypy_sees_a_misspelt_or_mistyped_field_in_a_copy(tmp_path):
    (tmp_path / "mulligan").mkdir()
    (tmp_path / "mulligan" / "copies.py").write_text(COPIES)
    settings = Path(__file__).parents[2] / "pyproject.toml"
    command = [sys.executable, "-m", "mypy", "--config-file", settings, "--module", "mulligan.copies"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert [(line.split(":")[1], line.split()[-1]) for line in said.splitlines() if ": error:" in line] == [
        ("6", "[call-arg]"),
        ("7", "[arg-type]"),
    ]
